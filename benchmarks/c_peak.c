/* As many multiplications as one thread can do, with no loads between them. */

#include "../src/targets/c/kernels/vector.h"

enum { kSums = 12, kRounds = 1000 };

const int multiplications = kSums * kRounds * CF_LANES;

void bench(long count, const float* x, float* y) {
  cf_vec sums[kSums];
  CF_UNROLL
  for (int i = 0; i < kSums; ++i) sums[i] = cf_splat(x[i]);
  const cf_vec factor = cf_splat(x[0] / 8);
  const cf_vec term = cf_splat(x[1]);
  for (long round = 0; round < count * kRounds; ++round) {
    CF_UNROLL
    for (int i = 0; i < kSums; ++i) sums[i] = cf_fma(sums[i], factor, term);
  }
  CF_UNROLL
  for (int i = 0; i < kSums; ++i) y[i] = cf_sum_of_lanes(sums[i]);
}
