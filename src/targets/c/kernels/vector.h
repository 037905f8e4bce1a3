#pragma once

// All that depends on the machine's vectors. The other kernels are written once, in these terms.

#include "base.h"

/* A cf_vec is as many floats as a register holds, and a cf_mask is what comparing two gives. */
#if defined(CF_PLAIN) || !(defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 9))
#define CF_LANES 1
#elif defined(__AVX512F__)
#define CF_LANES 16
#elif defined(__AVX2__)
#define CF_LANES 8
#elif defined(__SSE2__) || (defined(__aarch64__) && defined(__ARM_NEON))
#define CF_LANES 4
#else
#define CF_LANES 1
#endif
#if CF_LANES > 1
typedef float cf_vec __attribute__((vector_size(4 * CF_LANES)));
typedef float cf_loose_vec __attribute__((vector_size(4 * CF_LANES), aligned(4)));
typedef int32_t cf_mask __attribute__((vector_size(4 * CF_LANES)));
typedef uint32_t cf_bits __attribute__((vector_size(4 * CF_LANES)));
#else
typedef float cf_vec;
typedef int32_t cf_mask;
typedef uint32_t cf_bits;
#endif

CF_INLINE cf_vec cf_splat(float x) {
  const cf_vec zero = {0};
  return x - zero;
}

CF_INLINE cf_bits cf_bits_of(cf_vec x) {
  cf_bits bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

CF_INLINE cf_vec cf_from_bits(cf_bits bits) {
  cf_vec x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

/* The bits are signed integers. */
CF_INLINE cf_vec cf_from_integers(cf_bits bits) {
#if CF_LANES > 1
  return __builtin_convertvector((cf_mask)bits, cf_vec);
#else
  return (float)(int32_t)bits;
#endif
}

/* How many of `size` elements the vector that starts at `first` has. */
CF_INLINE cf_size cf_lanes_at(cf_size first, cf_size size) {
  return size % CF_LANES == 0 || first < size - size % CF_LANES ? CF_LANES : size % CF_LANES;
}

/* The first `lanes` of p[0], p[stride], ..., and zeros. */
CF_INLINE cf_vec cf_load(const float *p, cf_size stride, cf_size lanes) {
#if CF_LANES > 1
  cf_vec x = {0};
  if (stride == 1 && lanes == CF_LANES) return *(const cf_loose_vec *)p;
  CF_UNROLL
  for (int i = 0; i < CF_LANES; ++i)
    if (i < lanes) x[i] = p[i * stride];
  return x;
#else
  (void)stride, (void)lanes;
  return *p;
#endif
}

CF_INLINE void cf_store(float *p, cf_size stride, cf_size lanes, cf_vec x) {
#if CF_LANES > 1
  if (stride == 1 && lanes == CF_LANES) {
    *(cf_loose_vec *)p = x;
    return;
  }
  CF_UNROLL
  for (int i = 0; i < CF_LANES; ++i)
    if (i < lanes) p[i * stride] = x[i];
#else
  (void)stride, (void)lanes;
  *p = x;
#endif
}

CF_INLINE cf_vec cf_select(cf_mask mask, cf_vec yes, cf_vec no) {
#if CF_LANES > 1
  return (cf_vec)((mask & (cf_mask)yes) | (~mask & (cf_mask)no));
#else
  return mask ? yes : no;
#endif
}

/* x in the first `lanes`, and `filler` in the others. */
CF_INLINE cf_vec cf_filled_up(cf_vec x, cf_size lanes, float filler) {
  static const float places[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  if (lanes == CF_LANES) return x;
  return cf_select(cf_load(places, 1, CF_LANES) < cf_splat((float)lanes), x, cf_splat(filler));
}

/* a * b + c, in one instruction where there is one. GCC in a strict mode must be asked for it. */
CF_INLINE cf_vec cf_fma(cf_vec a, cf_vec b, cf_vec c) {
#if defined(__clang__)
#pragma STDC FP_CONTRACT ON
  return a * b + c;
#elif CF_LANES == 16
  return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
#elif CF_LANES == 8 && defined(__FMA__)
  return __builtin_ia32_vfmaddps256(a, b, c);
#elif CF_LANES == 4 && defined(__aarch64__)
  return __builtin_aarch64_fmav4sf(a, b, c);
#elif CF_LANES == 1 && defined(__FP_FAST_FMAF)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

/* These bounds leave a NaN in x as it is. */
CF_INLINE cf_vec cf_at_least(cf_vec x, cf_vec low) {
#if CF_LANES == 4 && defined(__aarch64__)
  __asm__("fmax %0.4s, %0.4s, %1.4s" : "+w"(x) : "w"(low));
  return x;
#elif CF_LANES == 16 && !defined(__clang__)
  return __builtin_ia32_maxps512_mask(low, x, x, -1, 4);
#elif CF_LANES == 8 && !defined(__clang__)
  return __builtin_ia32_maxps256(low, x);
#elif CF_LANES == 4 && defined(__SSE2__) && !defined(__clang__)
  return __builtin_ia32_maxps(low, x);
#else
  return cf_select(x < low, low, x);
#endif
}

CF_INLINE cf_vec cf_at_most(cf_vec x, cf_vec high) {
#if CF_LANES == 4 && defined(__aarch64__)
  __asm__("fmin %0.4s, %0.4s, %1.4s" : "+w"(x) : "w"(high));
  return x;
#elif CF_LANES == 16 && !defined(__clang__)
  return __builtin_ia32_minps512_mask(high, x, x, -1, 4);
#elif CF_LANES == 8 && !defined(__clang__)
  return __builtin_ia32_minps256(high, x);
#elif CF_LANES == 4 && defined(__SSE2__) && !defined(__clang__)
  return __builtin_ia32_minps(high, x);
#else
  return cf_select(high < x, high, x);
#endif
}

CF_INLINE cf_vec cf_clamp(cf_vec x, float low, float high) {
  return cf_at_most(cf_at_least(x, cf_splat(low)), cf_splat(high));
}

/* NaN if either is. */
CF_INLINE cf_vec cf_larger(cf_vec a, cf_vec b) { return cf_select(b != b, b, cf_at_least(a, b)); }

CF_INLINE cf_vec cf_smaller(cf_vec a, cf_vec b) { return cf_select(b != b, b, cf_at_most(a, b)); }

CF_INLINE cf_vec cf_abs(cf_vec x) { return cf_from_bits(cf_bits_of(x) & 0x7FFFFFFFU); }

CF_INLINE cf_vec cf_sqrt(cf_vec x) {
#if CF_LANES == 1
  return sqrtf(x);
#elif defined(__aarch64__)
  __asm__("fsqrt %0.4s, %0.4s" : "+w"(x));
#elif defined(__AVX__)
  __asm__("vsqrtps %0, %0" : "+v"(x));
#else
  __asm__("sqrtps %0, %0" : "+x"(x));
#endif
  return x;
}

CF_INLINE float cf_sum_of_lanes(cf_vec x) {
  float lanes[CF_LANES];
  memcpy(lanes, &x, sizeof x);
  CF_UNROLL
  for (int i = CF_LANES - 1; i > 0; --i) lanes[(i - 1) / 2] += lanes[i];
  return lanes[0];
}

CF_INLINE float cf_largest_lane(cf_vec x) {
  float lanes[CF_LANES];
  memcpy(lanes, &x, sizeof x);
  for (int i = 1; i < CF_LANES; ++i) {
    const float lane = lanes[i];
    if (lane > lanes[0] || lane != lane) lanes[0] = lane;
  }
  return lanes[0];
}

CF_INLINE float cf_smallest_lane(cf_vec x) { return -cf_largest_lane(-x); }
