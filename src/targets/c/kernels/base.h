#pragma once

// The kernels are C99 that also compiles as C++. A result gets the paragraphs that it needs: each
// defines the names with cf_ or CF_ that first occur in it. Comments of this kind stay behind.

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef ptrdiff_t cf_size;

/* An inline kernel is specialised for the constants that each caller passes. */
#if defined(__GNUC__) && defined(__OPTIMIZE__)
#define CF_INLINE static inline __attribute__((always_inline, unused))
#if defined(__clang__) || __GNUC__ < 8
#define CF_OUTLINE static __attribute__((noinline, unused))
#else
/* GCC 12 may take an address that it has rewritten in a loop for null, conclude that the function
   has no effect, and drop its calls. So callers must not learn from it. */
#define CF_OUTLINE static __attribute__((noipa, unused))
#endif
#elif defined(__GNUC__)
#define CF_INLINE static inline __attribute__((unused))
#define CF_OUTLINE static __attribute__((unused))
#else
#define CF_INLINE static inline
#define CF_OUTLINE static
#endif

#if defined(__GNUC__) && (defined(__SSE2__) || defined(__aarch64__))
#define CF_ALIGNED __attribute__((aligned(64)))
#else
#define CF_ALIGNED
#endif

#if defined(__clang__)
#define CF_UNROLL _Pragma("unroll")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define CF_UNROLL _Pragma("GCC unroll 16")
#else
#define CF_UNROLL
#endif

/* For the long inner loop of a product. Clang decides well by itself. */
#if defined(__GNUC__) && __GNUC__ >= 9 && !defined(__clang__) && !defined(__OPTIMIZE_SIZE__)
#define CF_UNROLL_SOME _Pragma("GCC unroll 4")
#else
#define CF_UNROLL_SOME
#endif

enum { CF_BAD_SIZES = 1, CF_BAD_VALUE = 2 };

CF_INLINE cf_size cf_min(cf_size a, cf_size b) { return a < b ? a : b; }

CF_INLINE cf_size cf_max(cf_size a, cf_size b) { return a > b ? a : b; }

/* The nearest number that a size can be. */
CF_INLINE cf_size cf_limit(int64_t limit) {
  const int64_t most = PTRDIFF_MAX;
  return (cf_size)(limit > most ? most : limit < -most ? -most : limit);
}

CF_INLINE cf_size cf_broadcast(cf_size a, cf_size b) { return a == 1 ? b : a; }

CF_INLINE cf_size cf_floor_div(cf_size a, cf_size b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

CF_INLINE cf_size cf_whole_lines(cf_size bytes) { return (bytes + 63) / 64 * 64; }

/* Denormal numbers, which a decaying state runs into, can take a hundred times as long as others.
   So they count as zero during a run, after which the caller gets its own mode back. */
#if defined(__GNUC__) && defined(__SSE2__) && !defined(CF_KEEP_DENORMALS)
typedef uint32_t cf_mode;
CF_INLINE void cf_set_mode(cf_mode mode) { __asm__ volatile("ldmxcsr %0" ::"m"(mode) : "memory"); }
CF_INLINE cf_mode cf_flush_denormals(void) {
  cf_mode mode;
  __asm__ volatile("stmxcsr %0" : "=m"(mode));
  cf_set_mode(mode | 0x8040);
  return mode;
}
#elif defined(__GNUC__) && defined(__aarch64__) && !defined(CF_KEEP_DENORMALS)
typedef uint64_t cf_mode;
CF_INLINE void cf_set_mode(cf_mode mode) {
  __asm__ volatile("msr fpcr, %0" ::"r"(mode) : "memory");
}
CF_INLINE cf_mode cf_flush_denormals(void) {
  cf_mode mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  cf_set_mode(mode | 0x1000000);
  return mode;
}
#else
typedef int cf_mode;
CF_INLINE void cf_set_mode(cf_mode mode) { (void)mode; }
CF_INLINE cf_mode cf_flush_denormals(void) { return 0; }
#endif
