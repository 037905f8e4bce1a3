#pragma once

namespace cellfuse {

/// One level of a recursive search along a graph's edges, for a search that may give up. It keeps
/// the stack short on a long chain, and the time short where paths part and meet again.
class Descent {
 public:
  Descent() { steps_ = depth_++ == 0 ? 0 : steps_ + 1; }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

  bool isTooFar() const { return depth_ > kDeepest || steps_ > kMostSteps; }

 private:
  static constexpr int kDeepest = 64;
  static constexpr int kMostSteps = 1024;
  static inline thread_local int depth_ = 0;
  static inline thread_local int steps_ = 0;
};

}  // namespace cellfuse
