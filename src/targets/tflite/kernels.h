#pragma once

#include <cstdint>

#include "targets/tflite/program.h"

// What the builtin operators of LiteRT and of TFLite Micro can run.

namespace cellfuse::tflite_writer {

enum class Runtime : uint8_t { LiteRt, Micro };

struct Kernel {
  enum class Kind : uint8_t {
    Computes,
    /// Its results are no larger than its data, so they fit any type that the data fit.
    Selects,
    /// Its results have a type of their own.
    Tests,
  };

  Builtin code = Builtin::ADD;
  Kind kind = Kind::Computes;
  /// Bit sets: the inputs that hold data rather than indices, and the types that each runtime
  /// takes.
  uint32_t dataInputs = 0;
  uint32_t liteRtTypes = 0;
  uint32_t microTypes = 0;
  int mostAxes = 8;

  bool isData(size_t input) const { return (dataInputs >> std::min<size_t>(input, 31) & 1U) != 0; }
  bool takes(DType dtype, Runtime runtime) const;
};

const Kernel& kernelOf(Builtin code);
int mostAxesOf(const Kernel& kernel, DType dtype, Runtime runtime);
/// With more axes than this, an element-wise kernel takes only inputs of one shape.
int mostBroadcastAxesOf(Builtin code);
/// The axes along which Micro's SUM and MEAN can work at once.
inline constexpr int kMostSummedOnMicro = 2;
/// The axes that its GATHER_ND can index.
inline constexpr int kMostIndexedOnMicro = 5;

/// Refuses the operators that `runtime` cannot run, and the tensors that it cannot hold.
Status checkKernels(const Program& program, Runtime runtime);

/// The lowest version of the operator that has all that it uses, or else a kept source's own.
int versionOf(const Operator& op, const Subgraph& subgraph);
/// The same as far as quantised activations go.
int integerVersionOf(const Operator& op, const Subgraph& subgraph);

}  // namespace cellfuse::tflite_writer
