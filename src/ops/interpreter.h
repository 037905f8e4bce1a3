#pragma once

#include <functional>
#include <unordered_map>

#include "ir/graph.h"
#include "support/result.h"

// The interpreter, which folds constants and checks cells and whole models. It never crashes on bad
// operands: mismatched shapes, indices out of range and operators without a kernel give a refusal.

namespace cellfuse {

struct CellSpec;

using Tensors = std::vector<Tensor>;

struct Budget {
  /// What writing one element costs, in the multiplications of a matrix product.
  static constexpr double kOperationsPerElement = 60;

  /// Of any one result.
  int64_t elements = int64_t{1} << 30;
  /// What is left for all results together.
  double operations = 1e300;
  /// The results become constants, so they must be what every runtime would compute.
  bool isFolding = true;
};

/// Whether an operator on constants may be replaced by what evaluate() gives.
bool canFold(Op op);

/// Runs one operator that has no regions on tensors; a null operand is absent.
Result<Tensors> evaluate(Op op, const Attributes& attrs, const std::vector<const Tensor*>& operands,
                         int resultCount = 1, Budget budget = {});
/// The same, for an operator on weights whose shapes the caller has checked.
Tensor compute(Op op, const Tensors& operands, const Attributes& attrs = {});

/// Runs a cell as ir/cell.h defines it, and returns y, h and, for an LSTM, c.
Result<Tensors> evaluateCell(const CellSpec& spec, const Tensor& x, const Tensor* mask,
                             const Tensor* h0, const Tensor* c0);

/// Runs nodes with their control flow. A refusal has Reason::CheckFailed if the operands are
/// invalid, and Reason::CheckInconclusive if a kernel is missing or the budget is spent.
class Interpreter {
 public:
  /// May change a result before anything reads it.
  using Observer = std::function<void(const Node&, Tensor& result)>;

  explicit Interpreter(Budget budget = {.isFolding = false}, Observer observer = {})
      : budget_(budget), observer_(std::move(observer)) {}

  Result<Tensors> run(const Graph& graph, const Tensors& inputs);
  /// Runs one node on what `bindings` holds, and adds its results.
  Status run(const Node& node);

  /// The tensors that values have at present. Constants need no entry.
  std::unordered_map<const Value*, Tensor> bindings;

 private:
  /// A node, and the values that nothing reads after it.
  struct Step {
    const Node* node;
    Values lastUses;
  };

  const std::vector<Step>& stepsOf(const Region& region);
  const Tensor* lookUp(const Value* value) const;
  Tensors lookUp(const Values& values) const;
  Result<Tensors> runRegion(const Region& region, const Tensors& arguments);
  Result<Tensors> runScan(const Node& node);
  Result<Tensors> runLoop(const Node& node);
  Result<Tensors> runSequenceMap(const Node& node);
  Result<Tensors> resultsOf(const Node& node);

  Budget budget_;
  Observer observer_;
  std::unordered_map<const Region*, std::vector<Step>> steps_;
};

}  // namespace cellfuse
