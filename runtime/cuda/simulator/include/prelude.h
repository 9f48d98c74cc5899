// Stands before unchanged CUDA text. Like NVRTC it has no standard headers, which also makes a build quick.
#pragma once
#include "interface.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ __attribute__((weak))  // which only the `extern` kind accepts

// An operation is a real call, so that its return address lies in the kernel's text, and reports its own accesses.
#define SIM_UNCHECKED __attribute__((no_sanitize("thread", "undefined")))
#define SIM_OPERATION SIM_UNCHECKED __attribute__((noinline)) inline
#define SIM_SITE __builtin_return_address(0)

namespace sim {
static Machine *machine;

SIM_UNCHECKED inline Place &place() { return machine->place; }
SIM_UNCHECKED inline unsigned lane() {
  const Place &at = place();
  return (at.thread.x + at.block_size.x * (at.thread.y + at.block_size.y * at.thread.z)) % 32;
}
template <class To, class From> SIM_UNCHECKED To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}
SIM_UNCHECKED inline void touch(const void *address, Size bytes, Access kind, const void *site) {
  if (Word(address) % bytes) machine->fail("an address is misaligned", site);
  machine->access(address, bytes, kind, site);
}

template <class T> constexpr Size after(Size at) { return (at + alignof(T) - 1) / alignof(T) * alignof(T) + sizeof(T); }
template <class... P> constexpr Size parameter_bytes(void (*)(P...)) {
  Size at = 0;
  return ((at = after<P>(at)), ..., at);
}
template <class T> SIM_UNCHECKED T take(const char *parameters, Size &at) {
  T value;
  __builtin_memcpy(&value, parameters + (at = after<T>(at)) - sizeof value, sizeof value);
  return value;
}
template <class... P> SIM_UNCHECKED void call(void (*kernel)(P...), const char *parameters) {
  struct InOrder { InOrder(void (*kernel)(P...), P... values) { kernel(values...); } };
  Size at = 0;
  InOrder{kernel, take<P>(parameters, at)...};  // braces evaluate from left to right
}
}  // namespace sim

// Generated text has one block of shared memory, `pv_shared`. Here it has room on both sides for overruns to land in.
extern "C" {
alignas(128) __attribute__((visibility("hidden"))) unsigned char sim_shared[sim::MOST_SHARED_BYTES + 2 * sim::MARGIN_BYTES];
}
static_assert(sim::MARGIN_BYTES == 262144);
asm(".hidden pv_shared\n.set pv_shared, sim_shared + 262144");

#define threadIdx (sim::place().thread)
#define blockIdx (sim::place().block)
#define blockDim (sim::place().block_size)
#define gridDim (sim::place().grid_size)
constexpr int warpSize = 32;

#define SIM_VECTORS(name, T) \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  struct alignas(16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTORS(float, float)
SIM_VECTORS(double, double)
SIM_VECTORS(int, int)
SIM_VECTORS(uint, unsigned)

SIM_OPERATION void __syncthreads() { sim::machine->barrier(SIM_SITE); }
SIM_OPERATION void __syncwarp(unsigned mask = ~0u) {
  if (~mask) sim::machine->fail("only full masks are simulated", SIM_SITE);
  sim::machine->exchange(0, true, SIM_SITE);
}

#define SIM_SHUFFLE(name, source) \
  template <class T> SIM_OPERATION T name(unsigned mask, T value, unsigned by, unsigned width = 32) { \
    if (~mask) sim::machine->fail("only full masks are simulated", SIM_SITE); \
    sim::Word word = 0; \
    unsigned lane = sim::lane(); \
    __builtin_memcpy(&word, &value, sizeof value); \
    __builtin_memcpy(&value, sim::machine->exchange(word, false, SIM_SITE) + (source), sizeof value); \
    return value; \
  }
SIM_SHUFFLE(__shfl_sync, lane / width * width + by % width)
SIM_SHUFFLE(__shfl_xor_sync, (lane ^ by) / width > lane / width ? lane : lane ^ by)
SIM_SHUFFLE(__shfl_down_sync, lane % width + by < width ? lane + by : lane)

SIM_OPERATION int __any_sync(unsigned mask, int holds) {
  if (~mask) sim::machine->fail("only full masks are simulated", SIM_SITE);
  sim::Word words[32], any = 0;
  __builtin_memcpy(words, sim::machine->exchange(holds != 0, false, SIM_SITE), sizeof words);
  for (sim::Word word : words) any |= word;
  return any != 0;
}

template <class T> SIM_OPERATION T __ldg(const T *address) {
  sim::touch(address, sizeof(T), sim::READ, SIM_SITE);
  return *address;
}

#define SIM_ATOMIC(name, T, updated, ...) \
  SIM_OPERATION T name(T *address, ##__VA_ARGS__, T value) { \
    sim::touch(address, sizeof(T), sim::ATOMIC, SIM_SITE); \
    T old = *address; \
    return *address = updated, old; \
  }
#define SIM_ORDERED(T) \
  SIM_ATOMIC(atomicMin, T, value < old ? value : old) \
  SIM_ATOMIC(atomicMax, T, value > old ? value : old)
#define SIM_ATOMICS(T) \
  SIM_ORDERED(T) \
  SIM_ATOMIC(atomicAdd, T, sim::Word(old) + value) \
  SIM_ATOMIC(atomicAnd, T, old & value) \
  SIM_ATOMIC(atomicOr, T, old | value) \
  SIM_ATOMIC(atomicExch, T, value) \
  SIM_ATOMIC(atomicCAS, T, old == expected ? value : old, T expected)
SIM_ATOMICS(int)
SIM_ATOMICS(unsigned)
SIM_ATOMICS(unsigned long long)
SIM_ORDERED(long long)
SIM_ATOMIC(atomicAdd, float, old + value)
SIM_ATOMIC(atomicAdd, double, old + value)
SIM_ATOMIC(atomicCAS, unsigned short, old == expected ? value : old, unsigned short expected)

#include "arithmetic.h"
#include "hooks.h"
#include "ptx.h"
