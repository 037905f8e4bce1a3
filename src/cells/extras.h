#pragma once

#include <cstdint>

namespace cellfuse {

/// Whether an LSTM may clip its cell state and normalise its gates. They are sought only for a
/// target that can fuse them; for another, the source's own loop is better than our expansion.
enum class Extras : uint8_t { Without, With };

}  // namespace cellfuse
