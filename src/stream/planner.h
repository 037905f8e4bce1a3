#pragma once

#include <map>
#include <unordered_map>

#include "ops/layout.h"
#include "stream/network.h"

// The Planner's files: plan.cc follows time, and has the work on single steps and on none;
// along_time.cc has the operators that cut, pad and pick steps; windows.cc those that slide along
// them; layers.cc those with a state; and tables.cc what is made for each step without any input.

namespace cellfuse::stream {

/// Follows time from the inputs to the outputs, and says of each node on the way how chunks give
/// what the whole sequence does. The graph is inferred anew, and is otherwise left as it was.
Result<Plan> planStream(Graph& graph, const std::vector<TimeAxis>& timeAxes, bool roundsUp);

/// One attempt, with one size of chunk.
///
/// It reads an open length as `chunk * (n + some thousands)`, for a new symbol n. Then every size
/// along time is linear in n, and no division, minimum or test for emptiness is left in it.
class Planner {
 public:
  /// The numbers that the source computes from sizes, for sequences of any length.
  using Contents = std::unordered_map<const Value*, Dims>;

  /// `plan` has the axes of time and the size of chunk.
  Planner(Graph& graph, Plan& plan, const Contents& contents)
      : graph_(graph), plan_(plan), contents_(contents), network_(plan) {}

  /// Leaves the graph with its own types.
  Status run();
  /// After a refusal: above 1 if the cause is that the chunk must be this many times as long.
  int64_t missingFactor() const { return missingFactor_; }

 private:
  using Kind = Signal::Kind;
  using Cost = Network::Cost;

  // plan.cc
  void openInputs();
  Status visit(const Node& node);
  Status visitOutput(size_t index);
  const Signal* signalOf(Value* value);
  const Signal* constant(const Tensor& tensor) { return signalOf(graph_.constant(tensor)); }
  /// Makes `signal` stand for `value`.
  void bind(Value* value, const Signal* signal);
  void bindResults(const Node& node, const Signals& signals);
  /// The clock whose count occurs in `size`.
  std::optional<size_t> clockIn(const Dim& size) const;
  /// Of a size that is linear in one count.
  std::optional<Timing> timingOfSize(const Dim& size) const;
  Status requireFactor(int64_t factor);
  Status requireStride(const Signal& x, int64_t stride);
  /// Refuses unless each step may use the whole of the operand.
  static Status requireWhole(const Node& node, int index, const Signal* operand);
  /// The node's operands from 1 on, behind `first`.
  Result<Signals> withOtherOperands(const Node& node, const Signal* first);
  bool readsSizes(const Node& node);
  Status visitWithoutSteps(const Node& node, Signals operands);
  Status visitWithSteps(const Node& node, Signals operands);
  Status visitStepwise(const Node& node, Signals operands, int lead);
  Status visitReshape(const Node& node, const Signal* x);
  Status visitRegrouping(const Node& node, const Signal* x);
  /// Makes a Reshape or an Expand for any number of steps on `axis` of its result.
  Result<Stage::Make> retargeted(const Node& node, int axis) const;

  // along_time.cc
  Status visitAlongTime(const Node& node, const Signals& operands, int lead);
  Result<const Signal*> between(const Node& node, const Signal* x, const Dim& start,
                                const Dim& end);
  /// The steps at `positions`, which all count from the start or all from the end, with the steps
  /// between them. `first` gets the position of the first of those.
  Result<const Signal*> around(const Node& node, const Signal* x, const Dims& positions,
                               Dim& first);
  const Signal* derived(const Signal* whole, const std::function<Value*(Builder&, Value*)>& make);
  Status visitSlice(const Node& node, const Signal* x);
  Status visitSplit(const Node& node, const Signal* x);
  Status visitGather(const Node& node, const Signal* x);
  Result<const Signal*> padded(const Signal* x, op::Padding padding, op::PadMode mode,
                               const Signal* value);
  Status visitPad(const Node& node, const Signal* x);
  Status visitConcat(const Node& node, const Signals& operands, int lead);

  // windows.cc
  Result<const Signal*> strided(const Signal* x, int64_t stride);
  Status visitSliding(const Node& node, const Signal* x);
  const Signal* sharesOfRealSteps(const Signal& x, const Window& window);
  Status visitTransposed(const Node& node, const Signal* x, const Window& window);
  Status visitResize(const Node& node, const Signal* x);
  Status visitBlocks(const Node& node, const Signal* x);
  Result<bool> visitFraming(const Node& node, const Signal* x);
  Status visitSkew(const Node& slice);
  Status visitFold(const Node& node, const Signal* x);

  // layers.cc
  Result<Signals> sequencesOf(const Node& node, const Signals& operands, int first, int end);
  Result<Recurrence::State> stateLike(const Node& node, const Type& type, const Value* like,
                                      const Signal* first) const;
  Status visitCell(const Node& node, const Signals& operands);
  Status visitScan(const Node& node, const Signals& operands);
  Status visitHold(const Node& node, const Signals& operands);
  Status visitCumSum(const Node& node, const Signal* x);
  Status visitReduction(const Node& node, const Signal* x);

  // tables.cc
  /// `value`, which no input has reached, as steps along `axis` that line up with `like`.
  Result<const Signal*> adopt(const Node& user, Value* value, int axis, const Signal& like);
  /// The same for a value with one axis that grows with time. Null if that fails.
  const Signal* adoptAlone(const Node& user, Value* value);
  // These give null if they fail.
  const Signal* generate(Value* value, Signal like, int depth);
  const Signal* generateStepwise(const Node& node, const Signal& like, int depth);
  const Signal* repeated(const Signal* step, const Type& type, const Signal& like);
  const Signal* counted(const Signal* first, const Signal* step, const Signal& like);
  const Signal* periodic(const Tensor& table, const Signal& like);
  const Signal* maskOfLengths(const Node& node, const Signal& like);

  Graph& graph_;
  Plan& plan_;
  const Contents& contents_;
  Network network_;
  std::unordered_map<const Value*, const Signal*> signals_;
  std::map<std::tuple<const Value*, int, size_t, int64_t, int64_t>, const Signal*> generated_;
  /// For each clock the chunks of the sequence, if its length is open.
  std::vector<std::optional<Dim>> chunks_;
  int64_t missingFactor_ = 1;
};

/// The refusal of a node that works across the steps in a way that we cannot carry on.
Refusal mixesSteps(const Node& node);
Refusal runsBackwards(const Node& node);

}  // namespace cellfuse::stream
