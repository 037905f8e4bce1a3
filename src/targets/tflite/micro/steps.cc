#include <algorithm>
#include <map>
#include <set>

#include "ops/query.h"
#include "ops/views.h"
#include "rewrite/driver.h"
#include "rewrite/loop_rebuilder.h"
#include "targets/tflite/lower.h"

// Micro's WHILE holds each sequence three times, and copies it thrice in every step. Its kernels
// gain nothing from taking all steps at once. So a product with the input weights, which usually
// widens the sequence, goes back into the loop.

namespace cellfuse::tflite_writer {
namespace {

// The operand that is a sequence, if the node does the same to each of its steps.
std::optional<int> sequenceOperandOf(const Node& node) {
  const int own = node.is(Op::Add) && node.operand(0)->constant() ? 1 : 0;
  if (!on<Op::Add, Op::MatMul, Op::Split>(node.op()) || node.operand(own)->rank() < 2)
    return std::nullopt;
  const Value* other = node.operand(1 - own);
  if (other && !other->constant()) return std::nullopt;
  const bool isStepwise = node.is(Op::Split) ? axisOf(node) > 0
                          : node.is(Op::Add) ? other->rank() < node.operand(own)->rank()
                                             : other->rank() == 2;
  return isStepwise ? std::optional(own) : std::nullopt;
}

/// The nodes that work on each step of a Scan's inputs, and for nothing else.
class Preamble {
 public:
  explicit Preamble(const Node& scan) : scan_(scan) {
    for (const Stacked& input : ScanView(scan).inputs) sequences_.push_back(input.sequence);
    const int64_t before = elementCount();
    while (takeOneMore()) {
    }
    isWorthMoving_ = elementCount() < before;
  }

  bool isWorthMoving() const { return isWorthMoving_; }

  /// Has `loop` compute the elements of the Scan's inputs.
  void moveInto(LoopRebuilder& loop) const {
    ValueMap steps;
    for (Value* sequence : sequences_)
      if (!steps.contains(sequence)) steps.set(sequence, loop.addInput(sequence));
    for (auto next = nodes_.rbegin(); next != nodes_.rend(); ++next) {
      const Node& node = **next;
      Attributes attrs = node.attrs();
      if (node.is(Op::Split)) attrs.set("axis", axisOf(node).value_or(1) - 1);
      loop.body.setLoc(node.loc());
      const Values results =
          loop.body.addMany(node.op(), steps(node.operands()), node.resultCount(), attrs);
      for (const Value* result : node.results()) steps.set(result, results[result->index()]);
    }
    for (const Stacked& input : ScanView(scan_).inputs)
      loop.bind(input.element, steps(input.sequence));
  }

 private:
  int64_t elementCount() const {
    int64_t count = 0;
    for (const Value* sequence : std::set(sequences_.begin(), sequences_.end())) {
      const Dim own = sequence->shape().elementCount();
      count += own.isConstant() ? own.value() : kFarIndex;
    }
    return count;
  }

  bool servesOnlyInputs(const Node& node) const {
    const auto isInside = [&](const Use& use) {
      return use.user == &scan_ ? use.operand >= stateCountOf(scan_)
                                : std::ranges::count(nodes_, use.user) > 0;
    };
    return std::ranges::all_of(node.results(), [&](const Value* result) {
      return std::ranges::all_of(result->uses(), isInside);
    });
  }

  bool takeOneMore() {
    for (const Value* sequence : sequences_) {
      const Node* node = sequence->producer();
      const std::optional<int> own = node ? sequenceOperandOf(*node) : std::nullopt;
      // What lies before the product would only be more operators in each step.
      if (!own || multiplied_.contains(sequence) || !servesOnlyInputs(*node)) continue;
      if (node->is(Op::MatMul)) multiplied_.insert(node->operand(0));
      nodes_.push_back(node);
      std::erase_if(sequences_, [&](const Value* other) { return other->producer() == node; });
      sequences_.push_back(node->operand(*own));
      return true;
    }
    return false;
  }

  const Node& scan_;
  Values sequences_;
  std::set<const Value*> multiplied_;
  std::vector<const Node*> nodes_;  // Users first.
  bool isWorthMoving_ = false;
};

Result<Patch> multiplyInEachStep(Node& root) {
  const Preamble preamble(root);
  if (!preamble.isWorthMoving()) return noMatch();
  Patch patch(root);
  LoopRebuilder loop(patch, root);
  preamble.moveInto(loop);
  loop.finishAndReplace(patch);
  return patch;
}

}  // namespace

void shrinkScannedInputs(Graph& graph) {
  applyRule(graph, "multiply-in-each-step", on<Op::Scan>, multiplyInEachStep);
}

}  // namespace cellfuse::tflite_writer
