/* What generated CUDA may use. A kernel's text has the sections whose pattern it matches, directly or through another.
   Each may use only those above it. It needs no header, so NVRTC alone compiles it. */

//@ .
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
#define INLINE static __device__ __forceinline__

//@ Vector<
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector { T at[N]; };

//@ pv_vector<
template <int N, class T> INLINE Vector<T, N> &pv_vector(T &first) { return *(Vector<T, N> *)&first; }
template <int N, class T> INLINE const Vector<T, N> &pv_vector(const T &first) { return *(const Vector<T, N> *)&first; }

//@ pv_bits<
/* The low bytes of one type, as another. */
template <class To, class From> INLINE To pv_bits(From from) {
  union { From from; To to; } both = {from};
  return both.to;
}

//@ pv_infinity<
template <class T> INLINE T pv_infinity() { return (T)__int_as_float(0x7f800000); }

//@ pv_nan<
template <class T> INLINE T pv_nan() { return (T)__int_as_float(0x7fc00000); }

//@ pv_from_float16
INLINE f32 pv_from_float16(u16 a) { f32 b; asm("cvt.f32.f16 %0, %1;" : "=f"(b) : "h"(a)); return b; }

//@ pv_to_float16
INLINE u16 pv_to_float16(f32 a) { u16 b; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(b) : "f"(a)); return b; }

//@ pv_from_bfloat16
INLINE f32 pv_from_bfloat16(u16 a) { return __uint_as_float((u32)a << 16); }

//@ pv_to_bfloat16
INLINE u16 pv_to_bfloat16(f32 a) { u16 b; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(b) : "f"(a)); return b; }

//@ pv_pair_float16
/* The instruction puts its first operand in the upper half. */
INLINE u32 pv_pair_float16(f32 low, f32 high) { u32 c; asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(c) : "f"(high), "f"(low)); return c; }

//@ pv_pair_bfloat16
INLINE u32 pv_pair_bfloat16(f32 low, f32 high) { u32 c; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(c) : "f"(high), "f"(low)); return c; }

//@ pv_cut\b
/* The nearest TF32, and the rest. */
INLINE void pv_cut(u32 &first, u32 &rest, f32 a) {
  first = (pv_bits<u32>(a) + 0x1000) & 0xffffe000;
  rest = pv_bits<u32>(__fsub_rn(a, pv_bits<f32>(first)));
}

//@ pv_min\b
template <class T> INLINE T pv_min(T a, T b) { return a < b || a != a ? a : b; }

//@ pv_max\b
template <class T> INLINE T pv_max(T a, T b) { return a > b || a != a ? a : b; }

//@ pv_fold_min\b
INLINE f32 pv_fold_min(f32 a, f32 b) { f32 c; asm("min.NaN.f32 %0, %1, %2;" : "=f"(c) : "f"(a), "f"(b)); return c; }

//@ pv_fold_max\b
INLINE f32 pv_fold_max(f32 a, f32 b) { f32 c; asm("max.NaN.f32 %0, %1, %2;" : "=f"(c) : "f"(a), "f"(b)); return c; }

//@ pv_abs\b
template <class T> INLINE T pv_abs(T a) { return a > 0 ? a : (T)(0 - (u64)a); }
INLINE f32 pv_abs(f32 a) { return fabsf(a); }
INLINE f64 pv_abs(f64 a) { return fabs(a); }

//@ pv_div\b
/* The floor of the quotient; 0 for a divisor of 0. */
template <class T> INLINE T pv_div(T a, T b) {
  if (b == 0) return 0;
  if (b < 1 && b == (T)-1) return (T)(0 - (u64)a);
  return (T)(a / b - (a % b != 0 && (a < 1) != (b < 1)));
}

//@ pv_mod\b
/* It has the divisor's sign. */
template <class T> INLINE T pv_mod(T a, T b) {
  if (b == 0 || (b < 1 && b == (T)-1)) return 0;
  T rest = (T)(a % b);
  return rest != 0 && (rest < 1) != (b < 1) ? (T)(rest + b) : rest;
}
INLINE f64 pv_mod(f64 a, f64 b) {
  f64 rest = fmod(a, b);
  return rest == 0 ? copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}
INLINE f32 pv_mod(f32 a, f32 b) {
  f32 rest = fmodf(a, b);
  return rest == 0 ? copysignf(0.0f, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

//@ pv_shl\b
/* A count outside the width shifts every bit out. */
template <class T> INLINE T pv_shl(T a, T count) { return (u64)count < 8 * sizeof(T) ? (T)((u64)a << count) : 0; }

//@ pv_shr\b
template <class T> INLINE T pv_shr(T a, T count) {
  return (u64)count < 8 * sizeof(T) ? a >> count : a >> (8 * sizeof(T) - 1) >> 1;
}

//@ pv_sigmoid\b
INLINE f32 pv_sigmoid(f32 a) { f32 e = expf(-fabsf(a)); return (a < 0 ? e : 1) / __fadd_rn(1, e); }
INLINE f64 pv_sigmoid(f64 a) { f64 e = exp(-fabs(a)); return (a < 0 ? e : 1) / __dadd_rn(1, e); }

//@ pv_digamma\b
/* Reflected to positive arguments, and stepped up to where the asymptotic series serves. */
template <class T> static __device__ T pv_digamma(T given) {
  f64 a = given, x = a < 0 ? 1 - a : a, steps = 0;
  if (a < 0 && a == floor(a)) return pv_nan<T>();
  int count = x < 14 ? 14 - (int)x : 0;
  for (int k = count - 1; k > 0; k--) steps += 1 / (x + k);
  f64 y = x + count, z = 1 / (y * y);
  f64 tail = 1.0 / 240 - z * (1.0 / 132 - z * (691.0 / 32760 - z / 12));
  f64 sum = log(y) - steps - (0.5 / y + z * (1.0 / 12 - z * (1.0 / 120 - z * (1.0 / 252 - z * tail))));
  if (count) sum -= 1 / x;
  return (T)(a < 0 ? sum - 3.141592653589793 * cospi(a) / sinpi(a) : sum);
}

//@ pv_trigamma\b
template <class T> static __device__ T pv_trigamma(T given) {
  f64 a = given, x = a > 0 ? a : 1 - a;
  int count = x < 14 ? 14 - (int)x : 0;
  f64 y = x + count, z = 1 / (y * y);
  f64 tail = 1.0 / 30 - z * (5.0 / 66 - z * (691.0 / 2730 - z * 7 / 6));
  f64 sum = (1 + (0.5 / y + z * (1.0 / 6 - z * (1.0 / 30 - z * (1.0 / 42 - z * tail))))) / y;
  for (int k = count - 1; k >= 0; k--) sum += 1 / (x + k) / (x + k);
  if (a > 0) return (T)sum;
  f64 root = 3.141592653589793 / sinpi(a);
  return (T)(root * root - sum);
}

//@ pv_saturate<
/* Truncates. NaN gives 0. */
template <class T, class F> INLINE T pv_saturate(F a) {
  const bool is_signed = (T)-1 < 1;
  const T greatest = (T)(~0ULL >> (64 - 8 * sizeof(T) + is_signed)), least = (T)~greatest;
  const F beyond = 2 * (F)(greatest / 2 + 1);
  return a >= beyond ? greatest : a > (F)least ? (T)a : a == a ? least : 0;
}

//@ pv_shuffle\b
template <class T> INLINE T pv_shuffle(T a, int distance) { return (T)__shfl_xor_sync(~0u, +a, distance); }

//@ pv_checked\b
/* The subscript, or 0 if it is outside. The first such fault is recorded. */
INLINE i64 pv_checked(i64 subscript, i64 extent, bool is_evaluated, u64 check, u64 *fault) {
  if ((u64)subscript < (u64)extent) return subscript;
  /* The record is in the host's memory, where a read is far cheaper than an atomic. */
  if (is_evaluated && *(volatile u64 *)fault == 0 && atomicCAS(fault, 0ULL, check + 1) == 0) fault[1] = (u64)subscript;
  return 0;
}

//@ pv_atomically\b
template <int Bytes> struct Word { typedef u32 Type; };
template <> struct Word<8> { typedef u64 Type; };
template <class T, class Change> INLINE void pv_atomically(T *place, Change change) {
  typedef typename Word<sizeof(T)>::Type W;
  for (W guess = 0, seen;; guess = seen) {
    seen = atomicCAS((W *)place, guess, pv_bits<W>(change(pv_bits<T>(guess))));
    if (seen == guess) return;
  }
}

//@ pv_atomic_add\b
template <class T> INLINE void pv_atomic_add(T *place, T a) { atomicAdd(place, a); }
INLINE void pv_atomic_add(i64 *place, i64 a) { atomicAdd((u64 *)place, (u64)a); }

//@ pv_atomic_mul\b
template <class T> INLINE void pv_atomic_mul(T *place, T a) { pv_atomically(place, [=](T old) { return (T)((u64)old * (u64)a); }); }
INLINE void pv_atomic_mul(f32 *place, f32 a) { pv_atomically(place, [=](f32 old) { return old * a; }); }
INLINE void pv_atomic_mul(f64 *place, f64 a) { pv_atomically(place, [=](f64 old) { return old * a; }); }

//@ pv_atomic_min\b
template <class T> INLINE void pv_atomic_min(T *place, T a) { atomicMin(place, a); }
INLINE void pv_atomic_min(f32 *place, f32 a) { pv_atomically(place, [=](f32 old) { return pv_min(old, a); }); }
INLINE void pv_atomic_min(f64 *place, f64 a) { pv_atomically(place, [=](f64 old) { return pv_min(old, a); }); }

//@ pv_atomic_max\b
template <class T> INLINE void pv_atomic_max(T *place, T a) { atomicMax(place, a); }
INLINE void pv_atomic_max(f32 *place, f32 a) { pv_atomically(place, [=](f32 old) { return pv_max(old, a); }); }
INLINE void pv_atomic_max(f64 *place, f64 a) { pv_atomically(place, [=](f64 old) { return pv_max(old, a); }); }

//@ pv_in_shared\b
INLINE u32 pv_in_shared(const void *place) { return (u32)__cvta_generic_to_shared(place); }

//@ pv_copy<
/* From global to shared memory, past the registers. Outside, it reads nothing and writes zeros. */
template <int Bytes> INLINE void pv_copy(void *to, const void *from, bool is_inside) {
  const u32 at = pv_in_shared(to), taken = is_inside ? Bytes : 0;
  if (Bytes == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(at), "l"(from), "r"(taken) : "memory");
  else asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" :: "r"(at), "l"(from), "n"(Bytes), "r"(taken) : "memory");
}

//@ pv_commit\b
INLINE void pv_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

//@ pv_wait<
template <int Pending> INLINE void pv_wait() { asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory"); }

//@ pv_swizzled<
/* Permutes the vectors within each line of 128 bytes, so that rows which are read together lie in different banks.
   An element's offset comes in two parts that have no bit in common, so most of the constant one stays an immediate. */
template <int Shift, int Mask, int Shift2 = 0, int Mask2 = 0, class T, int Rows, int Pitch>
INLINE T &pv_swizzled(T (&tile)[Rows][Pitch], u32 varying, u32 constant) {
  const u32 key = ((varying | constant) >> Shift & Mask) ^ ((varying | constant) >> Shift2 & Mask2);
  return *((T *)tile + (varying ^ key ^ (constant & (Mask | Mask2))) + (constant & ~(Mask | Mask2)));
}

//@ pv_load_matrices\b
/* Four matrices of 8 rows of 16 bytes. Lane 8 * m + i names row i of matrix m; lane 4 * g + t gets word t of each row g. */
INLINE void pv_load_matrices(u32 *to, const void *row) {
  const u32 at = pv_in_shared(row);
  asm volatile("ldmatrix.sync.aligned.x4.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(at) : "memory");
}

//@ pv_load_transposed\b
/* As above, after each matrix of 16-bit elements is transposed. */
INLINE void pv_load_transposed(u32 *to, const void *row) {
  const u32 at = pv_in_shared(row);
  asm volatile("ldmatrix.sync.aligned.x4.trans.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(at) : "memory");
}

//@ pv_load_transposed_bytes\b
/* Bytes are transposed in pairs. Two matrices then give a word of an even column, and one of the next. */
INLINE void pv_load_transposed_bytes(u32 *to, const void *row) {
  u32 pairs[4];
  pv_load_transposed(pairs, row);
  to[0] = __byte_perm(pairs[0], pairs[1], 0x6420), to[1] = __byte_perm(pairs[0], pairs[1], 0x7531);
  to[2] = __byte_perm(pairs[2], pairs[3], 0x6420), to[3] = __byte_perm(pairs[2], pairs[3], 0x7531);
}

//@ pv_shared\b
extern __shared__ __align__(128) unsigned char pv_shared[];
