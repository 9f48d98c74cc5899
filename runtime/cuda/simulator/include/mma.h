// wmma at 16x16x16. CUDA does not say which lane holds which elements, so here that changes with the threads' order.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace nvcuda::wmma {
struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
  static_assert(M == SIM_FRAGMENT && N == SIM_FRAGMENT && K == SIM_FRAGMENT && SIM_FRAGMENT == 16);
  static_assert(__is_same(Use, accumulator) || SIM_IS_MULTIPLIED(T), "this architecture has no such matrix product");
  static constexpr int num_elements = 8;
  T x[num_elements];
};
using Sums = fragment<accumulator, 16, 16, 16, float>;

template <class T>
SIM_UNCHECKED void transfer(T *own, T *matrix, unsigned stride, bool by_columns, sim::Access kind, const void *site) {
  sim::Machine &machine = *sim::machine;
  if (sim::Word(matrix) % 32) machine.fail("a wmma matrix does not start at a multiple of 32 bytes", site);
  if (stride * sizeof(T) % 16) machine.fail("a wmma stride is not a multiple of 16 bytes", site);
  sim::Word operands = sim::Word(matrix) ^ sim::Word(stride) << 48;
  if (*machine.exchange(operands, false, site) != operands) machine.fail("lanes give wmma different matrices", site);
  unsigned first = 8 * (machine.is_reversed ? 31 - sim::lane() : sim::lane());
  for (unsigned i = 0; i < 8; i++) {
    sim::Size row = first / 16, column = first % 16 + i;
    T *element = matrix + (by_columns ? column * stride + row : row * stride + column);
    machine.access(element, sizeof(T), kind, site);
    kind == sim::READ ? own[i] = *element : *element = own[i];
  }
}

inline void fill_fragment(Sums &sums, float value) {
  for (float &each : sums.x) each = value;
}
template <class Use, class T, class Layout>
SIM_OPERATION void load_matrix_sync(fragment<Use, 16, 16, 16, T, Layout> &to, const T *matrix, unsigned stride) {
  static_assert(!__is_same(Use, accumulator));
  transfer(to.x, const_cast<T *>(matrix), stride, __is_same(Layout, col_major), sim::READ, SIM_SITE);
}
SIM_OPERATION void load_matrix_sync(Sums &to, const float *matrix, unsigned stride, layout_t layout) {
  transfer(to.x, const_cast<float *>(matrix), stride, layout == mem_col_major, sim::READ, SIM_SITE);
}
SIM_OPERATION void store_matrix_sync(float *matrix, const Sums &from, unsigned stride, layout_t layout) {
  transfer(const_cast<float *>(from.x), matrix, stride, layout == mem_col_major, sim::WRITE, SIM_SITE);
}
template <class T, class A, class B>
SIM_OPERATION void mma_sync(Sums &result, const fragment<matrix_a, 16, 16, 16, T, A> &a,
                            const fragment<matrix_b, 16, 16, 16, T, B> &b, const Sums &sums) {
  float operands[16];
  for (int i = 0; i < 8; i++) operands[i] = T::widen(a.x[i]), operands[8 + i] = T::widen(b.x[i]);
  result = sums;
  sim::machine->multiply(result.x, operands, SIM_SITE);
}
}  // namespace nvcuda::wmma
