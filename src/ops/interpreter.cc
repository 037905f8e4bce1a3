#include "ops/interpreter.h"

#include <ranges>

#include <fmt/ranges.h>
#include "ir/control_flow.h"
#include "ir/walk.h"
#include "ops/definition.h"

namespace cellfuse {
namespace {

// Setting a node up costs about as much as this many multiplications.
constexpr double kOperationsPerNode = 2000;

Result<Tensors> runKernel(const ops::Call& call) {
  try {
    const auto& kernel = ops::definitionOf(call.op()).kernel;
    ops::requireSupport(kernel != nullptr, "the interpreter has no kernel for it");
    Tensors results = kernel(call);
    ops::require(call.resultCount > 0, "it has no results");
    return results;
  } catch (const ops::CannotRun& failure) {
    Strings types;
    for (const Tensor* operand : call.operands)
      types.push_back(operand ? Type::of(*operand).str() : "_");
    return refuse(failure.isInvalid ? Reason::CheckFailed : Reason::CheckInconclusive, {},
                  "cannot run {}({}): {}", nameOf(call.op()), fmt::join(types, ", "),
                  failure.what());
  }
}

using Bindings = decltype(Interpreter::bindings);

// -1 unless `size` is a constant, or a size of an argument of `region` or of a region around it.
int64_t presentSize(const Dim& size, const Region* region, const Bindings& bindings) {
  if (size.isConstant()) return size.value();
  for (; region; region = region->owner() ? region->owner()->parent() : nullptr)
    for (const Value* argument : region->arguments())
      for (int axis = 0; argument->type().isTensor() && axis < argument->rank(); ++axis)
        if (argument->shape()[axis].sameAs(size) && bindings.contains(argument))
          return bindings.at(argument).dim(axis);
  return -1;
}

// Where no entry was written, only the type of `stack` tells their shape.
Result<Tensors> stackOf(const Tensor& list, const Value& stack, const Bindings& bindings,
                        Budget& budget) {
  const auto isUnwritten = [](const Tensor& entry) { return entry.dtype() == DType::Unknown; };
  if (list.isList() && std::ranges::all_of(list.entries(), isUnwritten) && stack.rank() > 0 &&
      isNumeric(stack.dtype())) {
    Ints dims{list.size()};
    for (int axis = 1; axis < stack.rank(); ++axis)
      dims.push_back(presentSize(stack.shape()[axis], stack.region(), bindings));
    const Tensor zero = Tensor::scalar(stack.dtype(), 0);
    const Tensor shape = Tensor::ofInts(dims);
    if (!contains(dims, -1)) return runKernel({Op::Expand, {}, {&zero, &shape}, 1, budget});
  }
  return runKernel({Op::ListStack, {}, {&list}, 1, budget});
}

// A loop's states, and the elements that its steps have yielded so far.
struct Progress {
  Tensors states;
  std::vector<Tensors> stacks;

  void record(const Tensors& results, int skipped) {
    auto next = results.begin() + skipped;
    for (Tensor& state : states) state = *next++;
    for (Tensors& stack : stacks) stack.push_back(*next++);
  }

  Result<Tensors> finish(const Node& loop, const Bindings& bindings, Budget& budget) {
    for (Tensors& stack : stacks) {
      const Tensor list = Tensor::ofEntries(std::move(stack));
      const Value& result = *loop.results()[states.size()];
      CF_ASSIGN(const Tensors joined, stackOf(list, result, bindings, budget));
      states.push_back(joined[0]);
    }
    return states;
  }
};

}  // namespace

bool canFold(Op op) { return ops::definitionOf(op).kernel && !has(op, kNeverFolded); }

Result<Tensors> evaluate(Op op, const Attributes& attrs, const std::vector<const Tensor*>& operands,
                         int resultCount, Budget budget) {
  Result<Tensors> results = runKernel({op, attrs, operands, resultCount, budget});
  if (!results) return refuse(Reason::CheckInconclusive, {}, "{}", results.error().message);
  if (std::ssize(*results) != resultCount)
    return refuse(Reason::CheckInconclusive, {}, "{} has another number of results", nameOf(op));
  return results;
}

Tensor compute(Op op, const Tensors& operands, const Attributes& attrs) {
  std::vector<const Tensor*> pointers;
  pointers.reserve(operands.size());
  for (const Tensor& operand : operands) pointers.push_back(&operand);
  return evaluate(op, attrs, pointers)->front();
}

const Tensor* Interpreter::lookUp(const Value* value) const {
  return !value ? nullptr : value->constant() ? value->constant() : &bindings.at(value);
}

Tensors Interpreter::lookUp(const Values& values) const {
  Tensors tensors;
  for (const Value* value : values) tensors.push_back(*lookUp(value));
  return tensors;
}

// Nodes whose results nothing needs are left out, as runtimes leave them out.
const std::vector<Interpreter::Step>& Interpreter::stepsOf(const Region& region) {
  const auto [entry, isNew] = steps_.try_emplace(&region);
  if (!isNew) return entry->second;
  std::unordered_set<const Value*> needed(region.results().begin(), region.results().end());
  const auto isNeeded = [&](const Value* value) { return needed.contains(value); };
  for (const Node* node = region.terminator().previous(); node; node = node->previous()) {
    if (std::ranges::none_of(node->results(), isNeeded)) continue;
    Step& step = entry->second.emplace_back(Step{node});
    for (Value* input : inputsOf(*node))
      if (input->region() == &region && needed.insert(input).second && !input->isArgument())
        step.lastUses.push_back(input);
  }
  std::ranges::reverse(entry->second);
  return entry->second;
}

Result<Tensors> Interpreter::runRegion(const Region& region, const Tensors& arguments) {
  budget_.operations -= kOperationsPerNode * static_cast<double>(stepsOf(region).size() + 1);
  if (budget_.operations < 0)
    return refuse(Reason::CheckInconclusive, {}, "the model takes more steps than a check may");
  for (int i = 0; i < std::ssize(arguments); ++i) bindings[region.argument(i)] = arguments[i];
  for (const Step& step : stepsOf(region)) {
    CF_TRY(run(*step.node));
    for (const Value* value : step.lastUses) bindings.erase(value);
  }
  return lookUp(region.results());
}

Result<Tensors> Interpreter::runScan(const Node& node) {
  const ScanView scan(node);
  const Tensors operands = lookUp(node.operands());
  const auto sequences = operands.begin() + std::ssize(scan.states);
  const auto hasOtherLength = [&](const Tensor& sequence) {
    return sequence.rank() == 0 || sequence.dim(0) != sequences->dim(0);
  };
  if (std::any_of(sequences, operands.end(), hasOtherLength))
    return refuse(Reason::CheckFailed, {}, "a Scan's sequences differ in length");
  Progress progress{{operands.begin(), sequences}, std::vector<Tensors>(scan.outputs.size())};
  for (int64_t t = 0; t < sequences->dim(0); ++t) {
    Tensors arguments = progress.states;
    const Tensor index = Tensor::fromInts(DType::I64, {}, {t});
    for (auto sequence = sequences; sequence != operands.end(); ++sequence) {
      CF_ASSIGN(const Tensors step, runKernel({Op::Gather, {}, {&*sequence, &index}, 1, budget_}));
      arguments.push_back(step[0]);
    }
    CF_ASSIGN(const Tensors results, runRegion(scan.body, arguments));
    progress.record(results, 0);
  }
  return progress.finish(node, bindings, budget_);
}

Result<Tensors> Interpreter::runLoop(const Node& node) {
  const LoopView loop(node);
  Progress progress{lookUp({node.operands().begin() + 2, node.operands().end()}),
                    std::vector<Tensors>(loop.outputs.size())};
  const Tensor limit = loop.tripCount ? *lookUp(loop.tripCount) : Tensor::ofInts({INT64_MAX});
  Tensor goesOn =
      loop.initialCondition ? *lookUp(loop.initialCondition) : Tensor::scalar(DType::Bool, 1);
  for (int64_t t = 0;; ++t) {
    if (!limit.splat() || !goesOn.splat())
      return refuse(Reason::CheckFailed, {}, "a Loop's count or condition is not one number");
    if (t >= limit.intAt(0) || goesOn.intAt(0) == 0)
      return progress.finish(node, bindings, budget_);
    Tensors arguments{Tensor::fromInts(DType::I64, {}, {t}), goesOn};
    arguments.insert(arguments.end(), progress.states.begin(), progress.states.end());
    CF_ASSIGN(const Tensors results, runRegion(loop.body, arguments));
    goesOn = results[0];
    progress.record(results, 1);
  }
}

Result<Tensors> Interpreter::runSequenceMap(const Node& node) {
  const Tensors operands = lookUp(node.operands());
  const auto fits = [&](const Tensor& x) { return !x.isList() || x.size() == operands[0].size(); };
  if (operands.empty() || !operands[0].isList() || !std::ranges::all_of(operands, fits))
    return refuse(Reason::CheckFailed, {}, "a SequenceMap's sequences differ in length");
  Progress progress{{}, std::vector<Tensors>(node.resultCount())};
  for (int64_t i = 0; i < operands[0].size(); ++i) {
    Tensors arguments;
    for (const Tensor& x : operands) arguments.push_back(x.isList() ? x.entries()[i] : x);
    CF_ASSIGN(const Tensors results, runRegion(node.region(), arguments));
    progress.record(results, 0);
  }
  Tensors lists;
  for (Tensors& entries : progress.stacks) lists.push_back(Tensor::ofEntries(std::move(entries)));
  return lists;
}

Result<Tensors> Interpreter::resultsOf(const Node& node) {
  if (node.is(Op::Scan)) return runScan(node);
  if (node.is(Op::Loop)) return runLoop(node);
  if (node.is(Op::SequenceMap)) return runSequenceMap(node);
  if (node.is(Op::ListStack) && node.operand(0) && node.resultCount() == 1)
    return stackOf(*lookUp(node.operand(0)), *node.result(), bindings, budget_);
  if (node.is(Op::Foreign))
    return refuse(Reason::CheckInconclusive, {}, "the interpreter does not know {}", node.opName());
  std::vector<const Tensor*> operands;
  operands.reserve(node.operandCount());
  for (const Value* operand : node.operands()) operands.push_back(lookUp(operand));
  if (!node.is(Op::If))
    return runKernel({node.op(), node.attrs(), operands, node.resultCount(), budget_});
  if (operands[0]->size() != 1 || !isNumeric(operands[0]->dtype()))
    return refuse(Reason::CheckFailed, {}, "an If's condition is not one element");
  return runRegion(node.region(operands[0]->intAt(0) != 0 ? 0 : 1), {});
}

Status Interpreter::run(const Node& node) {
  Result<Tensors> results = resultsOf(node);
  if (!results) {
    Refusal refusal = results.error();
    if (refusal.node.empty()) refusal.node = node.loc();
    return refusal;
  }
  for (const Value* result : node.results()) {
    if (result->index() < std::ssize(*results)) {
      Tensor& tensor = bindings[result] = std::move((*results)[result->index()]);
      if (observer_) observer_(node, tensor);
    } else if (result->isUsed()) {
      return refuse(Reason::CheckInconclusive, node.loc(), "the kernel for {} lacks its result {}",
                    node.opName(), result->index());
    }
  }
  return ok();
}

Result<Tensors> Interpreter::run(const Graph& graph, const Tensors& inputs) {
  CF_ASSERT(inputs.size() == graph.inputs.size());
  return runRegion(graph.body(), inputs);
}

}  // namespace cellfuse
