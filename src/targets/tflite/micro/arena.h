#pragma once

#include "targets/tflite/program.h"

namespace cellfuse::tflite_writer {

/// The bytes of an arena in which TFLite Micro's reference kernels run the program, on a machine
/// with pointers of 64 bits or fewer. Every size is fixed.
int64_t arenaSizeOf(const Program& program);

/// Memory that is needed from one moment to another, both included.
struct Block {
  int64_t bytes = 0;
  int first = -1;
  int last = -1;
};

/// The bytes in which Micro's planner places the blocks. Their order decides ties.
int64_t plannedSizeOf(std::vector<Block> blocks);

}  // namespace cellfuse::tflite_writer
