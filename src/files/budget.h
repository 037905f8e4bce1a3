#pragma once

#include <algorithm>
#include <cstdint>

#include "support/result.h"

namespace cellfuse::archives {

constexpr size_t kMostMembers = 100'000;

inline Refusal tooManyMembers() {
  return refuse(Reason::Limit, {}, "the archive has more than {} members", kMostMembers)
      .note("unpack it first");
}

/// The bytes that an archive may unpack to, together with the archives inside it.
class Budget {
 public:
  explicit Budget(uint64_t packedSize)
      : total_(std::max(kAlwaysAllowed, packedSize * kGreatestCompression)), left_(total_) {}

  uint64_t left() const { return left_; }

  Status spend(uint64_t bytes) {
    if (bytes > left_)
      return refuse(Reason::Limit, {},
                    "the archive unpacks to more than {} bytes, which is over {} times its size",
                    total_, kGreatestCompression)
          .note("if you trust it, unpack it first");
    left_ -= bytes;
    return ok();
  }

 private:
  /// Weights hardly shrink, and text by a few dozen times: more than this is no model.
  static constexpr uint64_t kGreatestCompression = 200;
  static constexpr uint64_t kAlwaysAllowed = uint64_t{256} << 20;

  uint64_t total_;
  uint64_t left_;
};

}  // namespace cellfuse::archives
