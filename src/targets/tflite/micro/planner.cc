#include <algorithm>

#include "targets/tflite/micro/arena.h"

// Micro takes the largest block first, and of equal ones the last. Each goes to the lowest offset
// that is free during its life.

namespace cellfuse::tflite_writer {
namespace {

/// The blocks that have their place, by the stretches of time in which they live.
class Placement {
 public:
  int64_t size() const { return size_; }

  void place(const Block& block) {
    // On top of all is never lower than Micro's choice, and keeps a huge graph from taking hours.
    if (looksLeft_ < 0) {
      size_ += block.bytes;
      return;
    }
    const int64_t offset = lowestOffsetFor(block);
    for (int stretch = block.first / kStretch; stretch <= block.last / kStretch; ++stretch)
      stretches_[stretch].push_back({block, offset});
    size_ = std::max(size_, offset + block.bytes);
  }

 private:
  static constexpr int kStretch = 64;
  struct Placed {
    Block block;
    int64_t offset;
  };

  int64_t lowestOffsetFor(const Block& block) {
    stretches_.resize(std::max<size_t>(stretches_.size(), block.last / kStretch + 1));
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (int stretch = block.first / kStretch; stretch <= block.last / kStretch; ++stretch) {
      looksLeft_ -= std::ssize(stretches_[stretch]) + 1;
      for (const auto& [other, offset] : stretches_[stretch]) {
        const int meeting = std::max(block.first, other.first);
        if (meeting / kStretch == stretch && meeting <= std::min(block.last, other.last))
          taken.emplace_back(offset, offset + other.bytes);
      }
    }
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [start, end] : taken) {
      if (start - offset >= block.bytes) break;
      offset = std::max(offset, end);
    }
    return offset;
  }

  std::vector<std::vector<Placed>> stretches_;
  int64_t size_ = 0;
  int64_t looksLeft_ = 200'000'000;
};

}  // namespace

int64_t plannedSizeOf(std::vector<Block> blocks) {
  std::ranges::reverse(blocks);
  std::ranges::stable_sort(blocks, std::greater(), &Block::bytes);
  Placement placement;
  for (const Block& block : blocks) placement.place(block);
  return placement.size();
}

}  // namespace cellfuse::tflite_writer
