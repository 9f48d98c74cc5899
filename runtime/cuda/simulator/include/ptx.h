// The instructions that generated text has as inline PTX. `build.py` turns each into a call of the function of its name,
// with its operands in the order in which they are written. Layouts follow the figures of the PTX manual.
#pragma once
#include "narrow_floats.h"

SIM_UNCHECKED inline sim::Size __cvta_generic_to_shared(const void *place) {
  return static_cast<const unsigned char *>(place) - (sim_shared + sim::MARGIN_BYTES);
}
SIM_UNCHECKED inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= ((sim::Word(high) << 32 | low) >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

namespace sim::ptx {
using Half = Narrow<10>;
using Bfloat = Narrow<7>;

SIM_UNCHECKED inline void cvt_f32_f16(float &to, unsigned short from) { to = Half::widen({from}); }
SIM_UNCHECKED inline void cvt_rn_f16_f32(unsigned short &to, float from) { to = Half::nearest(from).bits; }
SIM_UNCHECKED inline void cvt_rn_bf16_f32(unsigned short &to, float from) { to = Bfloat::nearest(from).bits; }
SIM_UNCHECKED inline void cvt_rn_f16x2_f32(unsigned &to, float upper, float lower) {
  to = unsigned(Half::nearest(upper).bits) << 16 | Half::nearest(lower).bits;
}
SIM_UNCHECKED inline void cvt_rn_bf16x2_f32(unsigned &to, float upper, float lower) {
  to = unsigned(Bfloat::nearest(upper).bits) << 16 | Bfloat::nearest(lower).bits;
}

// Any NaN gives the canonical one, and -0 is less than +0.
SIM_UNCHECKED inline void max_NaN_f32(float &to, float a, float b) {
  to = a != a || b != b ? bits_as<float>(0x7fffffff) : a > b || (a == b && __builtin_signbit(b)) ? a : b;
}
SIM_UNCHECKED inline void min_NaN_f32(float &to, float a, float b) {
  to = a != a || b != b ? bits_as<float>(0x7fffffff) : a < b || (a == b && __builtin_signbit(a)) ? a : b;
}

SIM_UNCHECKED inline unsigned char *in_shared(int address) { return sim_shared + MARGIN_BYTES + address; }

// A copy spoils its destination at once, and lands only when its thread waits for it.
SIM_OPERATION void cp_async_ca_shared_global(unsigned to, const void *from, Size bytes, Size taken) {
  machine->copy_later(in_shared(to), from, bytes, bytes - taken, SIM_SITE);
}
SIM_OPERATION void cp_async_cg_shared_global(unsigned to, const void *from, Size bytes, Size taken) {
  if (bytes != 16) machine->fail("a copy past the first cache must have 16 bytes", SIM_SITE);
  machine->copy_later(in_shared(to), from, bytes, bytes - taken, SIM_SITE);
}
SIM_OPERATION void cp_async_commit_group() { machine->commit_copies(); }
SIM_OPERATION void cp_async_wait_group(Size groups_left) { machine->await_copies(groups_left, SIM_SITE); }

// The warp reads the same bytes whether or not it transposes them, so both are judged as the plain form.
SIM_UNCHECKED inline void load_matrices(unsigned **to, unsigned address, bool transposes, const void *site) {
  if (address % 16) machine->fail("a row of a matrix does not start at a multiple of 16 bytes", site);
  const Word *rows = machine->exchange(address, false, site);
  unsigned g = lane() / 4, t = lane() % 4;
  for (int m = 0; m < 4; m++, rows += 8) {
    machine->access(in_shared(rows[g]) + 4 * t, 4, READ, site);
    for (int e = 0; e < 2; e++) {
      const unsigned char *from = transposes ? in_shared(rows[2 * t + e]) + 2 * g : in_shared(rows[g]) + 4 * t + 2 * e;
      __builtin_memcpy(reinterpret_cast<char *>(to[m]) + 2 * e, from, 2);
    }
  }
}
#define SIM_LDMATRIX(name, transposes) \
  SIM_OPERATION void name(unsigned &r0, unsigned &r1, unsigned &r2, unsigned &r3, unsigned address) { \
    unsigned *to[] = {&r0, &r1, &r2, &r3}; \
    load_matrices(to, address, transposes, SIM_SITE); \
  }
SIM_LDMATRIX(ldmatrix_sync_aligned_x4_m8n8_shared_b16, false)
SIM_LDMATRIX(ldmatrix_sync_aligned_x4_trans_m8n8_shared_b16, true)

// Each type's element `e` of a word. TF32 ignores the last 13 bits.
SIM_UNCHECKED inline float f16(unsigned word, int e) { return Half::widen({(unsigned short)(word >> 16 * e)}); }
SIM_UNCHECKED inline float bf16(unsigned word, int e) { return bits_as<float>(word >> 16 * e << 16); }
SIM_UNCHECKED inline float tf32(unsigned word, int) { return bits_as<float>(word >> 13 << 13); }
SIM_UNCHECKED inline float s8(unsigned word, int e) { return (signed char)(word >> 8 * e); }
SIM_UNCHECKED inline float u8(unsigned word, int e) { return (unsigned char)(word >> 8 * e); }

// A float holds any sum of 32 products of bytes exactly.
#define SIM_MMA(k, sums, T, left, right) \
  SIM_OPERATION void mma_sync_aligned_m16n8k##k##_row_col_##sums##_##left##_##right##_##sums( \
      T &d0, T &d1, T &d2, T &d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1, \
      T c0, T c1, T c2, T c3) { \
    const unsigned words[] = {a0, a1, a2, a3, b0, b1}; \
    const T before[] = {c0, c1, c2, c3}; \
    T *after[] = {&d0, &d1, &d2, &d3}; \
    float elements[6][4], totals[4]; \
    for (int w = 0; w < 6; w++) \
      for (int e = 0; e < k / 8; e++) elements[w][e] = w < 4 ? left(words[w], e) : right(words[w], e); \
    for (int i = 0; i < 4; i++) totals[i] = __is_same(T, float) ? before[i] : 0; \
    machine->multiply(totals, elements, k / 8, SIM_SITE); \
    for (int i = 0; i < 4; i++) *after[i] = __is_same(T, float) ? T(totals[i]) : T(unsigned(before[i]) + int(totals[i])); \
  }
SIM_MMA(16, f32, float, f16, f16)
SIM_MMA(16, f32, float, bf16, bf16)
SIM_MMA(8, f32, float, tf32, tf32)
SIM_MMA(32, s32, int, s8, s8)
SIM_MMA(32, s32, int, s8, u8)
SIM_MMA(32, s32, int, u8, s8)
SIM_MMA(32, s32, int, u8, u8)
}  // namespace sim::ptx
