#pragma once

// Functions of vectors. Each is within 3 units in the last place at any argument, and keeps NaN.

#include "vector.h"

/* Splits exp(x) into 2^n * (1 + rest), and returns the rest. |x| must be below 1000. */
CF_INLINE cf_vec cf_exp_parts(cf_vec x, cf_bits* n) {
  /* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
  *n = cf_bits_of(cf_fma(x, cf_splat(1.442695f), cf_splat(12582912.0f))) - 0x4B400000U;
  const cf_vec whole = cf_from_integers(*n);
  cf_vec r = cf_fma(whole, cf_splat(-0.693359375f), x);
  r = cf_fma(whole, cf_splat(2.12194440e-4f), r);
  const cf_vec square = r * r;
  const cf_vec low = cf_fma(r, cf_splat(0.16666543f), cf_splat(0.49999997f));
  cf_vec high = cf_fma(r, cf_splat(0.008366538f), cf_splat(0.0416672f));
  high = cf_fma(square, cf_splat(0.0013882518f), high);
  return cf_fma(square, cf_fma(square, high, low), r);
}

/* For n from -126 to 127. At 128 it is infinite. */
CF_INLINE cf_vec cf_power_of_two(cf_bits n) { return cf_from_bits((n + 127U) << 23); }

CF_INLINE cf_vec cf_exp(cf_vec x) {
  cf_bits n;
  const cf_vec rest = cf_exp_parts(cf_clamp(x, -105.0f, 89.0f), &n);
  /* In two factors, 2^n reaches both ends of the range. */
  const cf_bits half = ((n + 256U) >> 1) - 128U;
  return (rest + 1.0f) * cf_power_of_two(half) * cf_power_of_two(n - half);
}

/* exp(x) - 1, which stops growing at x = 20. */
CF_INLINE cf_vec cf_bounded_expm1(cf_vec x) {
  cf_bits n;
  const cf_vec rest = cf_exp_parts(cf_clamp(x, -20.0f, 20.0f), &n);
  const cf_vec scale = cf_power_of_two(n);
  return cf_fma(scale, rest, scale - 1.0f);
}

CF_INLINE cf_vec cf_sigmoid(cf_vec x) {
  cf_bits n;
  const cf_vec rest = cf_exp_parts(cf_clamp(-x, -20.0f, 89.0f), &n);
  return 1.0f / cf_fma(rest + 1.0f, cf_power_of_two(n), cf_splat(1.0f));
}

CF_INLINE cf_vec cf_tanh(cf_vec x) {
  const cf_vec e = cf_bounded_expm1(x + x);
  return e / (e + 2.0f);
}

CF_INLINE cf_vec cf_elu(cf_vec x, float alpha) {
  return cf_select(x < cf_splat(0.0f), alpha * cf_bounded_expm1(x), x);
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
