#pragma once

// What C leaves undefined for some numbers, or does not have.

#include "base.h"

/* A negative index counts from the end. One that is out of range becomes 0. */
CF_INLINE cf_size cf_index(int64_t index, cf_size size, int *error) {
  if (index < 0) index += size;
  if (index >= 0 && index < size) return (cf_size)index;
  *error |= CF_BAD_VALUE;
  return 0;
}

CF_INLINE int64_t cf_quotient(int64_t a, int64_t b, int *error) {
  if (b == 0) *error |= CF_BAD_VALUE;
  return b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

CF_INLINE uint64_t cf_unsigned_quotient(uint64_t a, uint64_t b, int *error) {
  if (b == 0) *error |= CF_BAD_VALUE;
  return b == 0 ? 0 : a / b;
}

/* A negative power of an integer is 0, unless the integer is 1 or -1. */
CF_INLINE int64_t cf_power(int64_t base, int64_t exponent) {
  uint64_t power = 1;
  uint64_t square = (uint64_t)base;
  if (exponent < 0 && base != 1 && base != -1) return 0;
  for (uint64_t rest = (uint64_t)exponent; rest != 0; rest >>= 1, square *= square)
    if (rest & 1) power *= square;
  return (int64_t)power;
}

/* A shift by all the bits or more leaves only the sign. */
CF_INLINE uint64_t cf_shift_left(uint64_t x, uint64_t bits) { return bits < 64 ? x << bits : 0; }

CF_INLINE uint64_t cf_shift_right(uint64_t x, uint64_t bits, bool is_signed) {
  const uint64_t sign = is_signed ? 0 - (x >> 63) : 0;
  return bits < 64 ? ((x ^ sign) >> bits) ^ sign : sign;
}

CF_INLINE float cf_from_half(uint16_t half) {
  const uint32_t size = half & 0x7FFFU;
  const uint32_t bits = (size << 13) + (size >= 0x7C00 ? 0x70000000U : 0x38000000U);
  float x;
  memcpy(&x, &bits, sizeof x);
  if (size < 0x400) x = (float)size / 16777216.0f;
  return half >> 15 ? -x : x;
}

/* Rounds to the nearest, and to the even one of two. */
CF_INLINE uint16_t cf_to_half(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  const uint32_t sign = bits >> 16 & 0x8000U;
  bits &= 0x7FFFFFFFU;
  if (bits >= 0x47800000U) return (uint16_t)(sign | (bits > 0x7F800000U ? 0x7E00U : 0x7C00U));
  if (bits < 0x38800000U) return (uint16_t)(sign | (uint32_t)rintf(fabsf(x) * 16777216.0f));
  return (uint16_t)(sign | (bits - 0x38000000U + 0xFFFU + (bits >> 13 & 1)) >> 13);
}

/* From 0 up to but not including 1. It mixes a counter as SplitMix64 does. */
CF_INLINE float cf_random(uint64_t *counter) {
  uint64_t z = *counter += 0x9E3779B97F4A7C15U;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9U;
  z = (z ^ z >> 27) * 0x94D049BB133111EBU;
  return (float)(uint32_t)(z >> 40) / 16777216.0f;
}

CF_OUTLINE void cf_draw_uniform(cf_size count, float *y, uint64_t *counter) {
  for (cf_size i = 0; i < count; ++i) y[i] = cf_random(counter);
}

CF_OUTLINE void cf_draw_normal(cf_size count, float *y, uint64_t *counter) {
  for (cf_size i = 0; i < count; ++i) {
    const float radius = sqrtf(-2 * logf(1 - cf_random(counter)));
    y[i] = radius * cosf(6.2831855f * cf_random(counter));
  }
}

/* Defines a function that finds the places of the `count` largest numbers in each row. The largest
   comes first, and the earlier of two equal ones. */
#define CF_DEFINE_TOP(name, type)                                                              \
  CF_OUTLINE void name(cf_size rows, cf_size size, cf_size count, const type *x, int64_t *y) { \
    for (cf_size row = 0; row < rows && count > 0; ++row, x += size, y += count) {             \
      for (cf_size i = 0; i < size; ++i) {                                                     \
        cf_size rank = cf_min(i, count);                                                       \
        for (; rank > 0 && x[i] > x[y[rank - 1]]; --rank)                                      \
          if (rank < count) y[rank] = y[rank - 1];                                             \
        if (rank < count) y[rank] = i;                                                         \
      }                                                                                        \
    }                                                                                          \
  }

CF_DEFINE_TOP(cf_top_floats, float)

CF_DEFINE_TOP(cf_top_doubles, double)

CF_DEFINE_TOP(cf_top_integers, int64_t)
