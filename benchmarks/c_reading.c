/* Reads WEIGHTS floats once, as fast as one thread can: in four streams, into eight sums. */

#include "../src/targets/c/kernels/vector.h"

enum { kStreams = 4, kSums = 8, kStep = kSums / kStreams * CF_LANES };
enum { kPart = WEIGHTS / kStreams / kStep * kStep };

static float weights[kStreams][kPart] CF_ALIGNED;

/* Pages that were never written would all be one page. */
__attribute__((constructor)) static void fill(void) { memset(weights, 0x30, sizeof weights); }

void bench(long count, const float* x, float* y) {
  cf_vec sums[kSums];
  CF_UNROLL
  for (int i = 0; i < kSums; ++i) sums[i] = cf_splat(x[i]);
  while (count--) {
    for (long at = 0; at < kPart; at += kStep) {
      CF_UNROLL
      for (long i = 0; i < kSums; ++i)
        sums[i] += cf_load(&weights[i % kStreams][at + i / kStreams * CF_LANES], 1, CF_LANES);
    }
  }
  CF_UNROLL
  for (int i = 0; i < kSums; ++i) y[i] = cf_sum_of_lanes(sums[i]);
}
