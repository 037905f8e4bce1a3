#pragma once

#include <functional>
#include <map>
#include <memory>

#include "ops/interpreter.h"
#include "targets/tflite/integer/slots.h"

namespace cellfuse::tflite_writer::integer {

/// One run of an operator.
struct Invocation {
  const Operator& op;
  const Subgraph& subgraph;
  /// Of all the subgraph's tensors.
  Tensors& values;
  /// Is told of what a fused operator writes to its variables.
  const std::function<void(Id)>& onWrite;

  const Tensor& input(size_t index) const { return values[op.inputs[index]]; }
  const Slot& inputSlot(size_t index) const { return subgraph.tensors[op.inputs[index]]; }
  const Slot& resultSlot() const { return subgraph.tensors[op.outputs[0]]; }
};

/// The result, before it is rounded, of the operators that are frequent or round inside. Nothing
/// for the others.
std::optional<Tensor> runDirectly(const Invocation& call);

/// Runs any float operator, as the graph that the TFLite reader makes of it.
class ReadOperator {
 public:
  Tensors run(const Invocation& call);

 private:
  void read(const Invocation& call);

  /// Those of the computed inputs, for which the graph was read.
  std::vector<Ints> dims_;
  std::unique_ptr<Graph> graph_;
  Interpreter interpreter_;
};

/// Runs a Program. A quantised tensor holds the real numbers that its integers stand for, and is
/// rounded and saturated wherever the integer kernels do that.
class Runner {
 public:
  using Observer = std::function<void(int subgraph, Id, const Tensor&)>;

  explicit Runner(const Program& program, Observer observer = {});

  /// Forgets the state that the model keeps inside.
  void reset();
  /// Fails if an operator cannot run, or once work() is past `mostWork`.
  Result<Tensors> call(const Tensors& inputs, double mostWork);
  /// Of all calls so far, in about nanoseconds. It is counted, and so the same on every machine.
  double work() const { return work_; }

 private:
  Tensors runSubgraph(int64_t index, const Tensors& inputs);
  Tensors runControl(const Invocation& call);
  Tensors compute(const Invocation& call);

  const Program& program_;
  Observer observer_;
  std::vector<Tensors> values_;
  std::map<const Operator*, ReadOperator> read_;
  std::map<std::string, Tensor> resources_;
  double work_ = 0;
  double mostWork_ = 0;
};

}  // namespace cellfuse::tflite_writer::integer
