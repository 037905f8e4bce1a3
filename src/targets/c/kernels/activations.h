#pragma once

// The activations of cells, each on a whole row.

#include "functions.h"

/* Scratch, states and a cell's vectors have room to be read past their end. */
CF_INLINE cf_vec cf_read(const float *p) { return cf_load(p, 1, CF_LANES); }

/* Sets y[j] for each j below n, to an expression of the vectors that start at j. */
#define CF_MAP(n, y, expression) \
  for (cf_size j = 0; j < (n); j += CF_LANES) cf_store((y) + j, 1, cf_lanes_at(j, n), expression)

/* x and y may be the same. */
typedef void cf_function(cf_size n, const float *x, float *y, float alpha, float beta);

typedef struct {
  cf_function *function;
  float alpha, beta;
} cf_activation;

CF_INLINE void cf_in_groups(bool is_tanh, cf_size n, const float *x, float *y) {
  const int count = CF_GROUP;
  const cf_size width = (cf_size)CF_GROUP * CF_LANES;
  for (; n > 0; n -= width, x += width, y += width) {
    cf_vec v[CF_GROUP];
    CF_EACH v[i] = cf_read(x + (i * CF_LANES < n ? i * CF_LANES : 0));
    if (is_tanh) {
      cf_tanh_of_each(count, v);
    } else {
      cf_sigmoid_of_each(count, v);
    }
    if (n >= width) {
      CF_EACH cf_store(y + i * CF_LANES, 1, CF_LANES, v[i]);
    } else {
      float last[CF_GROUP * CF_LANES];
      CF_EACH cf_store(last + i * CF_LANES, 1, CF_LANES, v[i]);
      CF_MAP(n, y, cf_read(last + j));
      return;
    }
  }
}

CF_OUTLINE void cf_sigmoid_row(cf_size n, const float *x, float *y, float alpha, float beta) {
  (void)alpha, (void)beta;
  cf_in_groups(false, n, x, y);
}

CF_OUTLINE void cf_tanh_row(cf_size n, const float *x, float *y, float alpha, float beta) {
  (void)alpha, (void)beta;
  cf_in_groups(true, n, x, y);
}

/* Defines a cf_function by an expression of the vector v. */
#define CF_DEFINE_ROW(name, expression)                                                \
  CF_OUTLINE void name(cf_size n, const float *x, float *y, float alpha, float beta) { \
    (void)alpha, (void)beta;                                                           \
    for (cf_size j = 0; j < n; j += CF_LANES) {                                        \
      const cf_vec v = cf_read(x + j);                                                 \
      cf_store(y + j, 1, cf_lanes_at(j, n), expression);                               \
    }                                                                                  \
  }

CF_DEFINE_ROW(cf_relu_row, cf_at_least(v, cf_splat(0.0f)))

CF_DEFINE_ROW(cf_affine_row, v *alpha + beta)

CF_DEFINE_ROW(cf_leaky_relu_row, cf_select(v < cf_splat(0.0f), v *alpha, v))

CF_DEFINE_ROW(cf_thresholded_relu_row, cf_select(v > cf_splat(alpha), v, cf_splat(0.0f)))

CF_DEFINE_ROW(cf_scaled_tanh_row, cf_tanh(v *beta) * alpha)

CF_DEFINE_ROW(cf_hard_sigmoid_row, cf_clamp(v *alpha + beta, 0.0f, 1.0f))

CF_DEFINE_ROW(cf_elu_row, cf_elu(v, alpha))

CF_DEFINE_ROW(cf_softsign_row, v / (cf_abs(v) + 1.0f))

CF_DEFINE_ROW(cf_softplus_row, cf_softplus(v))
