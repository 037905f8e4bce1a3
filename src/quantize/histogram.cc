#include "quantize/histogram.h"

#include <bit>

namespace cellfuse::calibration {
namespace {

// A bin has the numbers that differ only in so many of their last bits.
constexpr int kBitsWithinBin = 19;

}  // namespace

void Histogram::count(float value, double times) {
  if (value == 0) return;
  Side& side = sides_[value < 0 ? 1 : 0];
  const uint32_t bin = std::bit_cast<uint32_t>(std::abs(value)) >> kBitsWithinBin;
  if (side.counts.empty()) side.first = bin;
  if (bin < side.first) {
    side.counts.insert(side.counts.begin(), side.first - bin, 0);
    side.first = bin;
  }
  if (bin - side.first >= side.counts.size()) side.counts.resize(bin - side.first + 1);
  side.counts[bin - side.first] += times;
}

void Histogram::add(std::span<const float> values) {
  for (const float value : values) {
    if (!std::isfinite(value)) {
      hasNonFinite_ = true;
      continue;
    }
    seen_.low = std::min<double>(seen_.low, value);
    seen_.high = std::max<double>(seen_.high, value);
    count(value, 1);
  }
}

void Histogram::add(const Histogram& other, const Interval& window) {
  seen_.add(other.seen_.clampedTo(window));
  hasNonFinite_ |= other.hasNonFinite_;
  for (const Bin& bin : other.bins())
    count(static_cast<float>(Interval{bin.value, bin.value}.clampedTo(window).low), bin.count);
}

std::vector<Histogram::Bin> Histogram::bins() const {
  std::vector<Bin> all;
  for (const double sign : {-1.0, 1.0}) {
    const Side& side = sides_[sign < 0 ? 1 : 0];
    for (uint32_t i = 0; i < side.counts.size(); ++i) {
      const uint32_t middle = (2 * (side.first + i) + 1) << (kBitsWithinBin - 1);
      if (side.counts[i] > 0)
        all.push_back({std::clamp(sign * std::bit_cast<float>(middle), seen_.low, seen_.high),
                       side.counts[i]});
    }
    if (sign < 0) std::ranges::reverse(all);
  }
  return all;
}

bool Histogram::hasFarNegatives() const {
  constexpr double kFar = 1000;
  constexpr double kGap = 64;
  const std::vector<Bin> all = bins();
  for (size_t i = 0; i + 1 < all.size() && all[i].value <= -kFar; ++i)
    if (-all[i].value > kGap * std::max(-all[i + 1].value, seen_.high)) return true;
  return false;
}

Interval Histogram::range(Fit fit, bool isSymmetric) const {
  Interval best = seen_.withZero();
  if (fit == Fit::Whole) return best;
  const std::vector<Bin> all = bins();
  const bool isSquared = fit == Fit::LeastSquares;
  // The errors of the values outside `range`, and those of the values inside.
  const auto errorsOf = [&](const Interval& range) {
    const double step = Grid::covering(range, 8, isSymmetric).scale;
    const double rounding = isSquared ? step / std::sqrt(12.0) : step / 4;
    std::array<double, 2> sums{};
    for (const auto& [value, count] : all) {
      const double excess = std::max(range.low - value, value - range.high);
      const double error = std::max(excess, std::min(std::abs(value), rounding));
      sums[excess > rounding ? 0 : 1] += count * (isSquared ? error * error : error);
    }
    return sums;
  };
  constexpr double kShrink = 0.95;
  constexpr int kMostShrinks = 200;
  double least = errorsOf(best)[1];
  for (const auto& [ofLow, ofHigh] :
       {std::pair(kShrink, kShrink), std::pair(1.0, kShrink), std::pair(kShrink, 1.0)}) {
    Interval range = best;
    for (int i = 0; i < kMostShrinks; ++i) {
      range = {range.low * ofLow, range.high * ofHigh};
      const auto [outside, inside] = errorsOf(range);
      if (outside >= least || range == best) break;
      if (outside + inside >= least) continue;
      least = outside + inside;
      best = range;
    }
  }
  return best;
}

}  // namespace cellfuse::calibration
