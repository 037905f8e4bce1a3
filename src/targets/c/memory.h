#pragma once

#include <map>

#include "targets/c/program.h"

namespace cellfuse::c_writer {

/// Where the scratch and the states lie in the caller's memory. Two buffers share bytes if they are
/// never needed at once and have one type, so that the compiler's aliasing rules hold.
struct MemoryPlan {
  /// In bytes, for the buffers whose size has a fixed bound.
  std::map<BufferId, int64_t> offsets;
  /// Where those end.
  int64_t fixedBytes = 0;

  /// The others lie behind them, in slots that are laid out once the largest sizes are known.
  std::map<BufferId, size_t> slotOf;
  /// The sizes in bytes of which each slot needs the largest.
  std::vector<Dims> slots;

  bool has(BufferId id) const { return offsets.contains(id) || slotOf.contains(id); }
};

/// The memory starts with `fields` numbers of up to 8 bytes, and one more for each slot.
MemoryPlan planMemory(const Program& program, size_t fields);

}  // namespace cellfuse::c_writer
