#pragma once

// Functions of vectors. Each is within 3 units in the last place at any argument, and keeps NaN.

#include "vector.h"

/* One of these functions is a long chain of instructions that wait for each other. So some take
   `count` vectors, up to a group, through each instruction together. */
enum { CF_GROUP = CF_LANES > 1 ? 4 : 1 };
#define CF_EACH CF_UNROLL for (int i = 0; i < count; ++i)

/* Splits exp(k x) into 2^n * (1 + k rest), and leaves the rest in x. k is a power of two of either
   sign, which so costs no instruction, and |k x| must be below 1000. The low bits of `exponent` are
   n + 127. */
CF_INLINE void cf_exp_parts(int count, float k, cf_vec *x, cf_bits *exponent) {
  cf_vec v[CF_GROUP];
  /* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
  CF_EACH exponent[i] =
      cf_bits_of(cf_fma(x[i], cf_splat(k * 1.442695f), cf_splat(12582912.0f + 127)));
  CF_EACH v[i] = cf_from_integers(exponent[i] - 0x4B40007FU);
  CF_EACH x[i] = cf_fma(v[i], cf_splat(-0.693359375f / k), x[i]);
  CF_EACH x[i] = cf_fma(v[i], cf_splat(2.12194440e-4f / k), x[i]);
  const float k2 = k * k;
  CF_EACH v[i] =
      cf_fma(x[i], cf_splat(k2 * k2 * k * 0.0013882518f), cf_splat(k2 * k2 * 0.008366538f));
  CF_EACH v[i] = cf_fma(v[i], x[i], cf_splat(k2 * k * 0.0416672f));
  CF_EACH v[i] = cf_fma(v[i], x[i], cf_splat(k2 * 0.16666543f));
  CF_EACH v[i] = cf_fma(v[i], x[i], cf_splat(k * 0.49999997f));
  CF_EACH x[i] = cf_fma(x[i] * x[i], v[i], x[i]);
}

/* 2^n for n from -126 to 127. At 128 it is infinite. */
CF_INLINE cf_vec cf_power_of_two(cf_bits exponent) { return cf_from_bits(exponent << 23); }

CF_INLINE cf_vec cf_exp(cf_vec x) {
  cf_bits exponent;
  x = cf_clamp(x, -105.0f, 89.0f);
  cf_exp_parts(1, 1, &x, &exponent);
  /* In two factors, 2^n reaches both ends of the range. */
  const cf_bits half = (exponent + 127U) >> 1;
  return (x + 1.0f) * cf_power_of_two(half) * cf_power_of_two(exponent + 127U - half);
}

/* (exp(k x) - 1) / k, which stops growing at k x = 20. */
CF_INLINE void cf_bounded_expm1(int count, float k, cf_vec *x) {
  cf_bits exponent[CF_GROUP];
  CF_EACH x[i] = cf_clamp(x[i], -20 / k, 20 / k);
  cf_exp_parts(count, k, x, exponent);
  CF_EACH {
    const cf_vec scale = cf_power_of_two(exponent[i]);
    x[i] = cf_fma(scale, x[i], cf_fma(scale, cf_splat(1 / k), cf_splat(-1 / k)));
  }
}

CF_INLINE void cf_sigmoid_of_each(int count, cf_vec *x) {
  cf_bits exponent[CF_GROUP];
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
  /* Such a compiler makes NaN of 1 / infinity. */
  CF_EACH x[i] = cf_clamp(x[i], -88.0f, 20.0f);
#else
  CF_EACH x[i] = cf_clamp(x[i], -89.0f, 20.0f);
#endif
  cf_exp_parts(count, -1, x, exponent);
  CF_EACH x[i] = cf_fma(1.0f - x[i], cf_power_of_two(exponent[i]), cf_splat(1.0f));
  CF_EACH x[i] = 1.0f / x[i];
}

CF_INLINE void cf_tanh_of_each(int count, cf_vec *x) {
  cf_bounded_expm1(count, 2, x);
  CF_EACH x[i] /= x[i] + 1.0f;
}

CF_INLINE cf_vec cf_sigmoid(cf_vec x) {
  cf_sigmoid_of_each(1, &x);
  return x;
}

CF_INLINE cf_vec cf_tanh(cf_vec x) {
  cf_tanh_of_each(1, &x);
  return x;
}

CF_INLINE cf_vec cf_elu(cf_vec x, float alpha) {
  cf_vec below = x;
  cf_bounded_expm1(1, 1, &below);
  return cf_select(x < cf_splat(0.0f), alpha * below, x);
}

/* log(1 + x) for x from -0.3 to 1, by the series of 2 atanh(s), in which 2 s = x - s x. */
CF_INLINE cf_vec cf_bounded_log1p(cf_vec x) {
  const cf_vec s = x / (x + 2.0f);
  const cf_vec square = s * s;
  cf_vec sum = cf_splat(2.0f / 15);
  CF_UNROLL
  for (int k = 13; k >= 3; k -= 2) sum = cf_fma(sum, square, cf_splat(2.0f / (float)k));
  return cf_fma(s, cf_fma(sum, square, -x), x);
}

CF_INLINE cf_vec cf_log(cf_vec x) {
  const cf_vec zero = cf_splat(0.0f);
  const cf_mask is_tiny = x < cf_splat(1e-30f);
  /* x = 2^n * m, with m from sqrt(1/2) to sqrt(2). */
  const cf_bits bits = cf_bits_of(cf_select(is_tiny, x * 16777216.0f, x)) + 0x004AFB0DU;
  const cf_vec m = cf_from_bits((bits & 0x7FFFFFU) + 0x3F3504F3U);
  const cf_vec n =
      cf_from_integers((bits >> 23) - 127U) - cf_select(is_tiny, cf_splat(24.0f), zero);
  const cf_vec y = cf_fma(n, cf_splat(0.693359375f),
                          cf_fma(n, cf_splat(-2.12194440e-4f), cf_bounded_log1p(m - 1.0f)));
  const cf_vec other = cf_select(x == zero, cf_splat(-INFINITY), cf_splat(NAN));
  return cf_select(x > zero, cf_select(x == cf_splat(INFINITY), x, y), other);
}

CF_INLINE cf_vec cf_softplus(cf_vec x) {
  return cf_at_least(x, cf_splat(0.0f)) + cf_bounded_log1p(cf_exp(-cf_abs(x)));
}
