#pragma once

// Stockham's FFT, which needs no reordering. One pass takes one factor of the length.

#include "vector.h"

/* x[radix][count][stride] becomes y[count][radix][stride]. The imaginary parts lie `x_plane` or
   `y_plane` behind the real ones. `table` has the radix's roots of unity, as pairs, and then the
   twiddles as [radix - 1][2][count]. Only the first pass's x and the last one's y need not have
   room for a vector behind each plane. */
typedef struct {
  cf_size count, stride;
  const float *table, *x;
  cf_size x_plane;
  float *y;
  cf_size y_plane;
} cf_pass;

typedef struct {
  cf_vec re, im;
} cf_complex;

CF_INLINE cf_complex cf_pair(cf_vec re, cf_vec im) {
  const cf_complex z = {re, im};
  return z;
}

/* sum + a * (re + i im) */
CF_INLINE cf_complex cf_add_turned(cf_complex sum, cf_complex a, cf_vec re, cf_vec im) {
  return cf_pair(cf_fma(a.re, re, cf_fma(-a.im, im, sum.re)),
                 cf_fma(a.im, re, cf_fma(a.re, im, sum.im)));
}

/* Bin j of the transform of `radix` points. The compiler shares the sums among the bins. */
CF_INLINE cf_complex cf_bin(int radix, int j, const cf_complex *a, const float *roots) {
  cf_complex sum = a[0];
  if (radix == 4) {
    const bool is_odd = j % 2 != 0;
    sum = is_odd ? cf_pair(sum.re - a[2].re, sum.im - a[2].im)
                 : cf_pair(sum.re + a[2].re, sum.im + a[2].im);
    const cf_complex other = is_odd ? cf_pair(a[1].im - a[3].im, a[3].re - a[1].re)
                                    : cf_pair(a[1].re + a[3].re, a[1].im + a[3].im);
    return j < 2 ? cf_pair(sum.re + other.re, sum.im + other.im)
                 : cf_pair(sum.re - other.re, sum.im - other.im);
  }
  if (radix == 2 && j == 1) return cf_pair(sum.re - a[1].re, sum.im - a[1].im);
  CF_UNROLL
  for (int k = 1; k < radix; ++k) {
    const float *root = roots + (cf_size)2 * (j * k % radix);
    sum = j == 0 ? cf_pair(sum.re + a[k].re, sum.im + a[k].im)
                 : cf_add_turned(sum, a[k], cf_splat(root[0]), cf_splat(root[1]));
  }
  return sum;
}

/* The lanes run along the count in the first pass, and along the stride in the others. */
CF_INLINE void cf_butterflies(const cf_pass *p, int radix, bool is_first, cf_size i, cf_size q,
                              cf_size lanes) {
  const cf_complex zero = cf_pair(cf_splat(0.0f), cf_splat(0.0f));
  cf_complex a[7];
  CF_UNROLL
  for (int k = 0; k < radix; ++k) {
    const float *x = p->x + (k * p->count + i) * p->stride + q;
    a[k] = cf_pair(cf_load(x, 1, lanes), cf_load(x + p->x_plane, 1, lanes));
  }
  CF_UNROLL
  for (int j = 0; j < radix; ++j) {
    cf_complex bin = cf_bin(radix, j, a, p->table);
    if (j > 0) {
      const float *w = p->table + 2 * (radix + (j - 1) * p->count) + i;
      bin = is_first
                ? cf_add_turned(zero, bin, cf_load(w, 1, lanes), cf_load(w + p->count, 1, lanes))
                : cf_add_turned(zero, bin, cf_splat(*w), cf_splat(w[p->count]));
    }
    float *y = p->y + (i * radix + j) * p->stride + q;
    cf_store(y, is_first ? radix : 1, lanes, bin.re);
    cf_store(y + p->y_plane, is_first ? radix : 1, lanes, bin.im);
  }
}

CF_INLINE void cf_fourier_pass(int radix, cf_size count, cf_size stride, const float *table,
                               const float *x, cf_size x_plane, float *y, cf_size y_plane) {
  const cf_pass p = {count, stride, table, x, x_plane, y, y_plane};
  for (cf_size i = 0; i < count && stride == 1; i += CF_LANES)
    cf_butterflies(&p, radix, true, i, 0, cf_lanes_at(i, count));
  /* What a vector writes past a short stride, the next one overwrites. */
  const bool overlaps = stride < CF_LANES && count > 1;
  for (cf_size i = 0; i < count && stride > 1; ++i)
    for (cf_size q = 0; q < stride; q += CF_LANES)
      cf_butterflies(&p, radix, false, i, q, overlaps ? CF_LANES : cf_lanes_at(q, stride));
}
