#pragma once

#include <map>

#include "targets/tflite/integer/slots.h"
#include "targets/tflite/kernels.h"

// How floats flow through a Program, across its subgraphs and from one call to the next.

namespace cellfuse::tflite_writer::integer {

/// How an operator becomes one on integers.
enum class Role : uint8_t {
  /// It has no floats, or only starts a fused operator's state.
  None,
  /// It has no integer kernel.
  Float,
  /// Its data and its results have one grid.
  Move,
  /// It looks rows up in a constant.
  Table,
  /// With constant weights and a bias.
  Product,
  Lstm,
  /// Each operand and the result has a grid of its own.
  Arithmetic,
  /// MAXIMUM, MINIMUM and the ReLUs.
  Clamp,
  /// The kernel dictates the result's grid.
  Function,
  /// Against one number.
  Comparison,
  /// It makes 0 and 1 of bools.
  Flag,
  /// It gives a shape or positions.
  Inspection,
  /// It runs a subgraph or handles a variable.
  Control,
};

/// A tensor's number in the whole Program. The tensors that are one state share it.
using Wire = int;
using Wires = std::vector<Wire>;
inline constexpr Wire kNoWire = -1;

struct Step {
  int subgraph = 0;
  const Operator* op = nullptr;
  Role role = Role::None;
  /// The widest integers that the runtime has a kernel for.
  int mostBits = 0;
  /// Its floats, without weights and variables.
  Wires reads;
  Wires writes;
};

/// Numbers of `from` end up in `to` as they are.
struct Link {
  Wire from;
  Wire to;
};

class Flow {
 public:
  /// The last `statePorts` inputs take what as many last outputs gave in the call before.
  Flow(const Program& program, Runtime runtime, size_t statePorts);

  const Program& program;
  const Runtime runtime;
  /// A subgraph's steps follow the one that runs it.
  std::vector<Step> steps;
  std::vector<Link> links;
  /// The model's own float inputs, and all its float outputs.
  Wires inputs;
  Wires outputs;
  /// Of loops, and all of the next two.
  Wires states;
  Wires variables;
  Wires stateInputs;
  /// For each subgraph, where each of its outputs goes. kNoWire if that is no state or result.
  std::vector<Wires> receivers;

  int wireCount() const { return static_cast<int>(slots_.size()); }
  Wire wireOf(int subgraph, Id id) const { return shared_[firstWires_[subgraph] + id]; }
  Wire variableNamed(const std::string& name) const { return handles_.at(name); }
  const Slot& slotOf(Wire wire) const { return *slots_[wire]; }
  const Slot& inputOf(const Step& step, size_t index) const {
    return program.subgraphs[step.subgraph].tensors[step.op->inputs[index]];
  }
  /// The wires whose numbers go into `wire`, by one link.
  const Wires& sourcesOf(Wire wire) const { return sources_[wire]; }

 private:
  void addSubgraph(int index);
  void addControl(int index, const Operator& op);
  /// Whether that tensor has floats, and so was linked.
  bool link(int subgraph, Id id, Wire to);
  void share(int subgraph, Id id, Wire with) { shared_[firstWires_[subgraph] + id] = with; }

  std::vector<Wire> firstWires_;
  std::vector<const Slot*> slots_;
  Wires shared_;
  std::vector<Wires> sources_;
  std::map<std::string, Wire> handles_;
};

/// So many integers of 16 bits have a sum of 32, which is what a mean or a pool keeps.
inline constexpr int64_t kMostAddends = 65535;

inline bool takesMaximum(const Step& step) {
  return isAmong(step.op->code, {Builtin::MAX_POOL_2D, Builtin::REDUCE_MAX});
}

/// Whether its results are numbers of its data, or else the largest or least of those.
inline bool onlySelects(const Step& step) {
  return step.role == Role::Move &&
         !isAmong(step.op->code, {Builtin::AVERAGE_POOL_2D, Builtin::RESIZE_BILINEAR});
}

/// Fills in `role` and `mostBits`.
void classify(Step& step, const Subgraph& subgraph, Runtime runtime);

/// The places among the inputs of an operator whose role is Product.
struct ProductInputs {
  explicit ProductInputs(const Operator& op)
      : x(op.code == Builtin::TRANSPOSE_CONV ? 2 : 0), bias(x == 0 ? 2 : 3) {}

  static constexpr size_t kWeights = 1;
  size_t x;
  size_t bias;
};

/// What a Clamp step does, if it holds one tensor between numbers.
struct Bounds {
  size_t input = 0;
  Interval range;
};
std::optional<Bounds> boundsOf(const Operator& op, const Subgraph& subgraph);

/// The axis of a TRANSPOSE's input that alone changes its place, if it is short enough for one
/// CONCATENATION to join its slices. A batch usually is.
std::optional<int> shortMovingAxisOf(const Operator& op, const Subgraph& subgraph);

/// The number that an operand holds, if it is a constant of one element.
std::optional<double> numberIn(const Slot& slot);

}  // namespace cellfuse::tflite_writer::integer
