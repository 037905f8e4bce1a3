#include "ir/dim.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace cellfuse {
namespace {

TEST(Dim, EqualNumbersHaveEqualForms) {
  const Dim t = Dim::symbol("T");
  const Dim b = Dim::symbol("B");
  EXPECT_TRUE(((t + 1) * b - b).sameAs(b * t));
  EXPECT_TRUE(floorDiv(t * b * 6, b * 3).sameAs(t * 2));
  EXPECT_TRUE(minOf(t, maxOf(t, 1)).sameAs(t));
  EXPECT_FALSE(broadcast(t, b).sameAs(t));
  EXPECT_FALSE(Dim().sameAs(Dim()));
}

TEST(Dim, OverflowGivesAnUnknown) { EXPECT_FALSE((Dim(INT64_MAX) + 1).isKnown()); }

// An expression, and what it is for T = 5 and B = 0 in plain arithmetic.
struct Sample {
  Dim dim;
  int64_t value;
};

Sample randomSample(std::mt19937& random, int depth) {
  const auto small = static_cast<int64_t>(random() % 7) - 2;
  if (depth == 0)
    return std::array<Sample, 3>{
        {{Dim::symbol("T"), 5}, {Dim::symbol("B"), 0}, {small, small}}}[random() % 3];
  const auto [a, x] = randomSample(random, depth - 1);
  const auto [b, y] = randomSample(random, depth - 1);
  const int64_t divisor = std::abs(small) + 1;
  const int64_t quotient = x / divisor - (x % divisor < 0 ? 1 : 0);
  return std::array<Sample, 6>{{{a + b, x + y},
                                {a - b, x - y},
                                {a * b, x * y},
                                {minOf(a, b), std::min(x, y)},
                                {maxOf(a, b), std::max(x, y)},
                                {floorDiv(a, divisor), quotient}}}[random() % 6];
}

TEST(Dim, SimplifiesBoundsAndParsesSoundly) {
  std::mt19937 random(1);  // NOLINT(cert-*): the test must repeat.
  int known = 0;
  for (int i = 0; i < 1000; ++i) {
    const auto [dim, value] = randomSample(random, 3);
    if (!dim.isKnown()) continue;
    ++known;
    ASSERT_EQ(dim.evaluate([](const std::string& name) { return name == "T" ? 5 : 0; }), value)
        << dim.str();
    ASSERT_LE(dim.lowerBound().value_or(value), value) << dim.str();
    ASSERT_EQ(Dim::parse(dim.str()), dim) << dim.str();
  }
  EXPECT_GT(known, 900);
}

}  // namespace
}  // namespace cellfuse
