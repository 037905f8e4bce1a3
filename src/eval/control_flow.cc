#include "ir/control_flow.h"
#include "eval/eval.h"
#include "ir/cell.h"
#include "ir/query.h"

namespace cellfuse {
namespace {

const Tensor* lookUp(const Value* value, const Bindings& bindings) {
  if (!value) return nullptr;
  if (value->constant()) return value->constant();
  const auto found = bindings.find(value);
  CF_ASSERT(found != bindings.end());
  return &found->second;
}

Tensors lookUp(const Values& values, const Bindings& bindings) {
  Tensors tensors;
  for (const Value* value : values) tensors.push_back(*lookUp(value, bindings));
  return tensors;
}

Result<Tensors> runRegion(const Region& region, const Tensors& arguments, Bindings& bindings) {
  for (int i = 0; i < std::ssize(arguments); ++i) bindings[region.argument(i)] = arguments[i];
  for (const Node* node : region.nodes()) CF_TRY(evaluateNode(*node, bindings));
  return lookUp(region.results(), bindings);
}

// A loop's states, and the elements that its steps have yielded so far.
struct Progress {
  Tensors states;
  std::vector<Tensors> stacks;

  void record(const Tensors& results, int skipped) {
    auto next = results.begin() + skipped;
    for (Tensor& state : states) state = *next++;
    for (Tensors& stack : stacks) {
      Ints dims = next->dims();
      dims.insert(dims.begin(), 1);
      stack.push_back(next++->reshaped(dims));
    }
  }

  Result<Tensors> finish() {
    for (const Tensors& stack : stacks) {
      std::vector<const Tensor*> parts;
      for (const Tensor& part : stack) parts.push_back(&part);
      CF_ASSIGN(const Tensors joined, evaluate(Op::Concat, {{"axis", 0}}, parts));
      states.push_back(joined[0]);
    }
    return states;
  }
};

Result<Tensors> runScan(const Node& node, Bindings& bindings) {
  const ScanView scan(node);
  const Tensors operands = lookUp(node.operands(), bindings);
  const auto sequences = operands.begin() + std::ssize(scan.states);
  Progress progress{{operands.begin(), sequences}, std::vector<Tensors>(scan.outputs.size())};
  for (int64_t t = 0; sequences->rank() > 0 && t < sequences->dim(0); ++t) {
    Tensors arguments = progress.states;
    const Tensor index = Tensor::fromInts(DType::I64, {}, {t});
    for (auto sequence = sequences; sequence != operands.end(); ++sequence) {
      CF_ASSIGN(const Tensors element, evaluate(Op::Gather, {}, {&*sequence, &index}));
      arguments.push_back(element[0]);
    }
    CF_ASSIGN(const Tensors results, runRegion(scan.body, arguments, bindings));
    progress.record(results, 0);
  }
  return progress.finish();
}

Result<Tensors> runLoop(const Node& node, Bindings& bindings) {
  const LoopView loop(node);
  Progress progress{lookUp({node.operands().begin() + 2, node.operands().end()}, bindings),
                    std::vector<Tensors>(loop.outputs.size())};
  const int64_t limit = loop.tripCount ? lookUp(loop.tripCount, bindings)->intAt(0) : INT64_MAX;
  Tensor goesOn = loop.initialCondition ? *lookUp(loop.initialCondition, bindings)
                                        : Tensor::scalar(DType::Bool, 1);
  for (int64_t t = 0; t < limit && goesOn.intAt(0) != 0; ++t) {
    Tensors arguments{Tensor::fromInts(DType::I64, {}, {t}), goesOn};
    arguments.insert(arguments.end(), progress.states.begin(), progress.states.end());
    CF_ASSIGN(const Tensors results, runRegion(loop.body, arguments, bindings));
    goesOn = results[0];
    progress.record(results, 1);
  }
  return progress.finish();
}

Result<Tensors> run(const Node& node, Bindings& bindings) {
  if (node.is(Op::Scan)) return runScan(node, bindings);
  if (node.is(Op::Loop)) return runLoop(node, bindings);
  std::vector<const Tensor*> operands;
  for (const Value* operand : node.operands()) operands.push_back(lookUp(operand, bindings));
  if (node.is(Op::If)) {
    if (operands[0]->size() != 1)
      return refuse(Reason::CheckInconclusive, {}, "an If's condition is not one element");
    return runRegion(node.region(operands[0]->intAt(0) != 0 ? 0 : 1), {}, bindings);
  }
  if (isCell(node.op()))
    return evaluateCell(Cell::of(node).spec, *operands[0], operands[1], operands[2], operands[3]);
  return evaluate(node.op(), node.attrs(), operands, node.resultCount());
}

}  // namespace

Status evaluateNode(const Node& node, Bindings& bindings) {
  Result<Tensors> results = run(node, bindings);
  if (!results) {
    Refusal refusal = results.error();
    if (refusal.node.empty()) refusal.node = node.loc();
    return refusal;
  }
  for (int i = 0; i < node.resultCount(); ++i) bindings[node.result(i)] = results->at(i);
  return ok();
}

Result<Tensors> evaluateGraph(const Graph& graph, const Tensors& inputs) {
  CF_ASSERT(inputs.size() == graph.inputs.size());
  Bindings bindings;
  return runRegion(graph.body(), inputs, bindings);
}

}  // namespace cellfuse
