#pragma once

#include "files/atomic_file.h"
#include "targets/c/memory.h"

// A Program as a header and a source file.

namespace cellfuse::c_writer {

/// The functions that a result exports, each as it is declared.
struct Interface {
  Interface(const Program& program, const std::string& name);

  /// ", size_t n_T", for each open size.
  std::string sizeParameters;
  /// ", n_T"
  std::string sizeArguments;
  std::string memorySize;
  std::string init;
  std::string run;
  std::string error;
  /// Empty if all sizes are fixed.
  std::string outputShapes;
};

/// "const float *in_x"
std::string parameterFor(const Buffer& port);

/// `remarks` are further lines for its first comment.
std::string headerOf(Program& program, const MemoryPlan& plan, const std::string& name,
                     const Strings& remarks);

/// The numbers at the start of a result's memory, without those of the plan's slots.
size_t fieldCountOf(const Program& program);

/// The part of the source that depends on the model, but for its constants.
struct Functions {
  std::string text;
  /// The constants that it names.
  BufferIds constants;
};
Functions functionsOf(Program& program, const MemoryPlan& plan, const std::string& name);

/// The struct at the start of the memory, and the exported functions. `calls` run the layers.
std::string modelStructOf(const Program& program, const MemoryPlan& plan);
std::string entryPointsOf(Program& program, const MemoryPlan& plan, const std::string& name,
                          const Strings& calls);
/// An expression of `m` for the bytes of a scratch buffer or a state.
std::string placeOf(const MemoryPlan& plan, BufferId id);

Status writeSource(AtomicFile& file, const Program& program, const Functions& functions);

}  // namespace cellfuse::c_writer
