#pragma once

#include <optional>

#include "targets/lower/expansions.h"

// What convolutions, pools and the other operators on images share.

namespace cellfuse::lowering {

/// How a window slides along one axis.
struct Slide {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  /// The padding, as i64 scalars.
  Value* before = nullptr;
  Value* after = nullptr;
  /// The padding is TFLite's SAME, whatever the size.
  bool isSame = false;

  int64_t reach() const { return (kernel - 1) * dilation + 1; }
};
using Slides = std::vector<Slide>;

/// The slides of a convolution or a pool over the spatial axes of its first operand, or nothing if
/// the attributes do not fit `kernel`. ceil_mode is left to the caller.
std::optional<Slides> slidesOf(Builder& b, const Node& node, const Ints& kernel);

// From here on, x has its channels last.

bool isUnpadded(const Slides& slides);
/// Whether TFLite's SAME places the same windows.
bool matchesSame(const Value* x, const Slides& slides);
/// x with the slides' padding.
Value* padded(Builder& b, Value* x, const Slides& slides, double filler);

/// cf.ChannelsLast of a convolution or a pool that pads as SAME or not at all. With one slide it
/// runs on an image of height 1, for which the other operands must be ready.
Value* slideOver(Builder& b, Op op, Values operands, Slides slides, bool same, const Dim& channels,
                 Attributes attrs = {});
/// cf.ChannelsLast with a result of these sizes.
Value* channelsLast(Builder& b, Op op, const Values& operands, const Dims& sizes, Attributes attrs);

inline Value* toChannelsLast(Builder& b, Value* x) { return b.moveAxis(x, 1, x->rank() - 1); }
inline Value* toChannelsFirst(Builder& b, Value* x) { return b.moveAxis(x, x->rank() - 1, 1); }

}  // namespace cellfuse::lowering
