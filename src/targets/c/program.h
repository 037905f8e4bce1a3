#pragma once

#include <optional>

#include "targets/c/array.h"
#include "targets/c/sizes.h"

// A C result before it is text: buffers, and a flat list of steps that read and write them.

namespace cellfuse::c_writer {

struct Buffer {
  enum class Role : uint8_t { Scratch, State, Input, Output, Constant };

  Role role = Role::Scratch;
  DType dtype = DType::Unknown;
  /// In the C code.
  std::string name;
  Dim count = 0;
  /// Elements behind those, which a kernel may read and overwrite.
  int64_t slack = 0;
  /// A constant's elements.
  Tensor data;
  /// The buffer whose memory this one uses in place of its own.
  BufferId host = kNoBuffer;
};

using BufferIds = std::vector<BufferId>;

/// A nest of loops that stores a formula's elements, or their reduction along the last axes.
struct Nest {
  enum class Order : uint8_t {
    Any,
    /// An element may read those that were stored before it.
    Serial,
  };

  /// Its last instruction has two operands: the Load that says where to store, and the value.
  Array assignment;
  /// Add, Mul, Max or Min, if there are reduced axes.
  Op reduction = Op::Identity;
  int reducedAxes = 0;
  Order order = Order::Any;

  int targetIndex() const { return assignment.result().operands[0]; }
  int valueIndex() const { return assignment.result().operands[1]; }
  const Instruction& target() const { return assignment.instructions()[targetIndex()]; }
  /// For each instruction, whether it is computed. The target is only if the value reads it.
  std::vector<bool> computed() const;
};

struct Step {
  enum class Kind : uint8_t {
    Nest,
    /// `text` is a statement, whose only effect is on the buffers that it writes.
    Call,
    /// The same, but `text` is a call of cf_multiply() up to its last argument, which `nest` gives.
    Product,
    /// `text` is a statement that stays in any case.
    Control,
    /// `text` opens the block that the next End on its level closes.
    Loop,
    Branch,
    Else,
    End,
  };

  Kind kind = Kind::Call;
  Location layer;
  std::string text;
  BufferIds reads;
  BufferIds writes;
  std::optional<Nest> nest;
};

struct PortInfo {
  /// In the model.
  std::string name;
  BufferId buffer = kNoBuffer;
  Dims sizes;
};

struct Program {
  Sizes sizes;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<PortInfo> inputs;
  std::vector<PortInfo> outputs;
  /// The parameters that a kept state's shape depends on, which must not change between runs.
  std::set<std::string> steadyParameters;
  /// It has a state of some kind, which could decay into denormal numbers.
  bool isRecurrent = false;

  /// The buffer that has the memory of `id`.
  BufferId hostOf(BufferId id) const;
};

/// Drops the steps whose results nothing reads.
void dropDeadSteps(Program& program);

/// Lets a step's result take the memory of an operand that dies there. Where that leaves a mere
/// copy, the step goes, and where the operand is a product, the product does the step's work.
void mergeIntoProducers(Program& program);

}  // namespace cellfuse::c_writer
