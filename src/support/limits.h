#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>

#include "support/result.h"

// The limits that hold for every format; docs/limits.md states them.

namespace cellfuse::limits {

/// Of a graph at any time, whatever made them.
inline constexpr size_t kMostValues = 8'000'000;
inline constexpr int kMostAxes = 64;
/// Of the fixed sizes of any one type, which leaves room for arithmetic on them.
inline constexpr int64_t kMostElements = int64_t{1} << 48;
/// Inference takes twice as long, or more, for each loop around another.
inline constexpr int kDeepestLoop = 8;
/// Of any regions. It bounds the recursion of every pass.
inline constexpr int kDeepestRegion = 100;

}  // namespace cellfuse::limits

namespace cellfuse {

/// Carries a refusal out to the public API from code that has no Result to put it in.
struct Refused : std::exception {
  explicit Refused(Refusal why) : refusal(std::move(why)) {}
  const char* what() const noexcept override { return refusal.message.c_str(); }

  Refusal refusal;
};

/// The memory that one conversion may hold in tensors. It grows with the model's files, so that a
/// small file cannot declare its way to all of the machine's memory.
///
/// It applies to its thread while it lives, unless the thread has one already.
class Allowance {
 public:
  static constexpr size_t kBytesForAnyModel = size_t{1} << 30;
  static constexpr size_t kBytesPerFileByte = 64;

  explicit Allowance(size_t bytesForAnyModel = kBytesForAnyModel);
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;
  ~Allowance();

  /// Notes that a file of the model was opened. Each counts once, whatever names lead to it.
  static void countFile(uint64_t device, uint64_t inode, size_t bytes);
  /// The most elements that a constant may grow to by folding.
  static int64_t largestFold();
  /// Throws Refused if so many more bytes would be past the allowance.
  static void require(size_t bytes);
  /// Counts bytes that are held elsewhere for as long as the result lives. Throws Refused.
  static std::shared_ptr<void> charge(size_t bytes);
  /// Uninitialised bytes, which count until they are freed. Throws Refused.
  static std::shared_ptr<char[]> allocate(size_t bytes);

  struct Account;

 private:
  bool isOutermost_;
};

}  // namespace cellfuse
