#include "read/tflite/importer.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/kept_state.h"
#include "ir/query.h"
#include "read/common/common_sizes.h"
#include "read/tflite/constants.h"
#include "read/tflite/ops/lowering.h"
#include "read/tflite/quantization.h"
#include "read/tflite/schedule.h"
#include "shapes/infer.h"

namespace cellfuse::lite {
namespace {

using enum BuiltinOperator;

constexpr int kDeepestNesting = 64;
// Subgraphs are inlined, and a loop's is lowered again when a shape turns out to change.
constexpr int64_t kLoweringsPerOperator = 64;
constexpr int64_t kSpareLowerings = 1 << 17;

constexpr BuiltinOperator kStructural[] = {ASSIGN_VARIABLE,     CALL_ONCE,  IF,   READ_VARIABLE,
                                           STABLEHLO_COMPOSITE, VAR_HANDLE, WHILE};
// On quantised tensors these round nothing, so computing them in float is exact.
constexpr BuiltinOperator kExact[] = {DENSIFY, DEQUANTIZE, EMBEDDING_LOOKUP,
                                      GATHER,  RESHAPE,    TRANSPOSE};

bool isAmong(BuiltinOperator code, std::span<const BuiltinOperator> codes) {
  return std::ranges::count(codes, code) > 0;
}

// A resource variable, or a tensor that holds state.
struct Variable {
  Value* value = nullptr;
  /// It may still have the value that it had when the call began.
  bool isFromLastCall = false;
  bool operator==(const Variable&) const = default;
};

// A variable's handle is a constant string: what makes it unique, then the name to show.
using Handle = Strings;
using Variables = std::map<Handle, Variable>;

Handle handleOf(const Subgraph& graph, const TensorEntry& state) {
  return {fmt::format("tensor {} of {}", state.index, graph.index), state.name()};
}

// The values of one subgraph's tensors, at one place in the IR.
struct Frame {
  const Subgraph& graph;
  Region& region;
  Values values = Values(graph.tensors.size());
};

// Widens the type that a loop's state is assumed to have, so that `value` has it too. A list that
// nothing was written to yet has no say in the shape of its entries.
bool admit(Type& assumed, const Value* value) {
  const Type before = assumed;
  if (assumed.isBlank && !value->type().isBlank) assumed = value->type();
  if (assumed.isBlank || !value->type().isBlank)
    assumed.shape = commonSizes(assumed.shape, value->shape());
  return assumed != before;
}

Status requireAlike(const Call& call, const Values& some, const Values& others) {
  const auto isAlike = [](const Value* a, const Value* b) {
    return a->dtype() == b->dtype() && a->type().kind == b->type().kind;
  };
  if (std::ranges::equal(some, others, isAlike)) return ok();
  return call.malformed("its subgraphs do not agree in the number and types of their tensors");
}

// Also keeps stored integers from being taken for the real numbers that they stand for.
Status requireDeclaredTypes(const Call& call, const Values& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const DType declared = call.resultType(i);
    if (isNumeric(declared) && results[i]->type().isTensor() && results[i]->dtype() != declared)
      return call.unsupported(fmt::format("a result of type {} where its inputs give {}",
                                          nameOf(declared), nameOf(results[i]->dtype())));
  }
  return ok();
}

Result<Value*> conditionFrom(const Call& call, Builder& b, const Values& values) {
  if (values.size() != 1 || !values[0]->type().isTensor() || values[0]->dtype() != DType::Bool)
    return call.malformed("its condition is not one bool");
  return b.reshape(values[0], {});
}

class Importer {
 public:
  /// The variables in `handedOut` become inputs, and their last values further results.
  Importer(const Model& model, const ReadOptions& options, Source& source,
           std::set<Handle> handedOut = {})
      : model_(model),
        options_(options),
        source_(source),
        graph_(*source.graph),
        handedOut_(std::move(handedOut)) {
    for (const Subgraph& graph : model.subgraphs)
      budget_ += kLoweringsPerOperator * std::ssize(graph.operators);
  }

  Result<Values> import(const Interface& interface) {
    const Subgraph& graph = *interface.graph;
    // A model that is cut keeps only the state of what lies between the cuts.
    const bool needsLastValues =
        options_.stream && (options_.outputs.empty() || hasResources(graph));
    Indices needed = interface.outputs;
    for (const TensorEntry& tensor : graph.tensors)
      if (needsLastValues && tensor.isState) needed.push_back(tensor.index);
    const Schedule schedule = scheduleOf(graph, interface.inputs, needed, !needsLastValues);
    CF_TRY(requireSupport(graph, schedule));
    resetStates();
    CF_TRY(handOutVariables());
    Frame frame{graph, graph_.body()};
    for (size_t i = 0; i < interface.inputs.size(); ++i) {
      const TensorEntry& tensor = graph.tensors[interface.inputs[i]];
      Builder b(graph_.body(), tensor.name());
      CF_ASSIGN(Value * real, dequantized(b, graph_.body().argument(static_cast<int>(i)), tensor));
      write(frame, tensor.index, real);
    }
    for (const OperatorEntry* op : schedule) CF_TRY(run(frame, *op, interface.inputs));
    Values results;
    for (const int index : interface.outputs) {
      const TensorEntry& tensor = graph.tensors[index];
      Builder b(graph_.body(), tensor.name());
      CF_ASSIGN(Value * real, read(frame, index));
      CF_ASSIGN(results.emplace_back(), quantized(b, real, tensor));
    }
    noteSkippedWrites(frame, schedule);
    CF_TRY(reportInexactness());
    for (const Handle& handle : inputOrder_) {
      CF_ASSIGN(results.emplace_back(), readVariable(handle));
    }
    return results;
  }

  /// After import(): the variables through which one call affects the next.
  std::set<Handle> keptVariables() const {
    std::set<Handle> kept;
    std::ranges::set_intersection(readFromLastCall_, written_, std::inserter(kept, kept.end()));
    return kept;
  }

 private:
  // Names all the unsupported operators at once.
  Status requireSupport(const Subgraph& main, const Schedule& schedule) const {
    std::vector<std::pair<const Subgraph*, Schedule>> pending{{&main, schedule}};
    std::set<int> seen;
    std::map<std::string, Location> missing;
    while (!pending.empty()) {
      const auto [graph, ops] = std::move(pending.back());
      pending.pop_back();
      for (const OperatorEntry* op : ops) {
        if (!hasLowering(*op) && !isAmong(op->code, kStructural))
          missing.try_emplace(op->name(), graph->locationOf(*op));
        for (const int index : op->callees) {
          const Subgraph& callee = model_.subgraphs[index];
          if (seen.insert(index).second)
            pending.emplace_back(&callee, scheduleOf(callee, callee.inputs, callee.outputs, false));
        }
      }
    }
    if (missing.empty()) return ok();
    Refusal refusal = refuse(Reason::UnsupportedOperator, missing.begin()->second,
                             "the outputs need operators that cellfuse cannot convert");
    for (const auto& [name, where] : missing)
      refusal.notes.push_back(fmt::format("{}, at {}", name, where));
    return std::move(refusal).note("--inputs and --outputs can cut them off");
  }

  void resetStates() {
    Builder b(graph_.body());
    for (const Subgraph& graph : model_.subgraphs) {
      for (const TensorEntry& tensor : graph.tensors) {
        const DType dtype = tensor.isQuantized ? DType::F32 : tflite::dtypeOf(tensor.type());
        if (!tensor.isState || !isNumeric(dtype) || !checkedElementCount(tensor.dims())) continue;
        b.setLoc(tensor.name());
        variables_[handleOf(graph, tensor)] = {b.fill(b.ints(tensor.dims()), dtype, 0), true};
      }
    }
  }

  static bool hasResources(const Subgraph& graph) {
    return std::ranges::any_of(graph.operators,
                               [](const OperatorEntry& op) { return op.code == VAR_HANDLE; });
  }

  // Of those that have just been given their first value.
  Status handOutVariables() {
    for (const Handle& handle : handedOut_) {
      const auto found = variables_.find(handle);
      if (found == variables_.end() || std::ranges::count(inputOrder_, handle) > 0) continue;
      Value*& value = found->second.value;
      const std::optional<Ints> dims = value->shape().constant();
      const std::optional<double> element = splatOf(value);
      if (!value->constant() && !(dims && element))
        return refuse(Reason::UnsupportedFeature, handle[1],
                      "this variable's first value is not a constant, so it cannot stream");
      const Tensor saved =
          value->constant() ? *value->constant() : Tensor::filled(value->dtype(), *dims, *element);
      value = addKeptInput(graph_, handle[1], Type::of(saved), saved);
      inputOrder_.push_back(handle);
    }
    return ok();
  }

  Result<Value*> readVariable(const Handle& handle) {
    const auto found = variables_.find(handle);
    if (found == variables_.end())
      return refuse(Reason::UnsupportedFeature, handle[1],
                    "this variable may be read before it has a value");
    if (found->second.isFromLastCall) readFromLastCall_.insert(handle);
    return found->second.value;
  }

  void writeVariable(const Handle& handle, Value* value) {
    variables_[handle] = {value, isInitializing_};
    if (!isInitializing_) written_.insert(handle);
  }

  Result<Value*> read(Frame& frame, int index) {
    const TensorEntry& tensor = frame.graph.tensors[index];
    if (tensor.isState) return readVariable(handleOf(frame.graph, tensor));
    return frame.values[index] ? frame.values[index] : constant(frame.graph, tensor, false);
  }

  void write(Frame& frame, int index, Value* value) {
    const TensorEntry& tensor = frame.graph.tensors[index];
    if (value->name.empty()) value->name = tensor.name();
    if (tensor.isState) return writeVariable(handleOf(frame.graph, tensor), value);
    frame.values[index] = value;
  }

  Result<Value*> constant(const Subgraph& graph, const TensorEntry& tensor, bool isSigned) {
    Value*& value = constants_[{&tensor, isSigned}];
    if (value) return value;
    if (tensor.data.empty() && tensor.table->external_buffer() == 0 && !tensor.table->sparsity() &&
        checkedElementCount(tensor.dims()) != 0) {
      if (std::ranges::count(graph.inputs, tensor.index) > 0)
        return refuse(Reason::AmbiguousInterface, tensor.name(),
                      "the outputs need this input of the model too")
            .note("add it to --inputs");
      return refuse(Reason::MalformedModel, tensor.name(),
                    "it is read, but has no data and no operator before writes it");
    }
    CF_ASSIGN(const Tensor elements, constantOf(model_, graph, tensor, isSigned));
    value = graph_.constant(elements);
    if (value->name.empty()) value->name = tensor.name();
    if (tensor.isQuantized) {
      source_.weightStorage = Source::WeightStorage::Int8;
    } else if (tensor.type() == TensorType::FLOAT16 &&
               source_.weightStorage == Source::WeightStorage::Float32) {
      source_.weightStorage = Source::WeightStorage::Float16;
    }
    return value;
  }

  Result<Value*> operandOf(Frame& frame, const OperatorEntry& op, int index) {
    if (index < 0) return nullptr;
    const TensorEntry& tensor = frame.graph.tensors[index];
    const bool isHybrid = op.code != DEQUANTIZE && op.callees.empty() && !op.outputs.empty() &&
                          frame.graph.tensors[op.outputs[0]].type() == TensorType::FLOAT32;
    if (isHybrid && tensor.isQuantized && tensor.type() == TensorType::UINT8 &&
        !tensor.data.empty())
      return constant(frame.graph, tensor, true);
    return read(frame, index);
  }

  // Tensors in `given` keep the values that they have.
  Status run(Frame& frame, const OperatorEntry& op, const Indices& given = {}) {
    const Subgraph& graph = frame.graph;
    Builder b(frame.region, graph.locationOf(op));
    if (--budget_ < 0)
      return refuse(Reason::Limit, b.loc(), "the subgraphs run each other too often to be inlined");
    Call call{b, graph, op, options_, source_.warnings};
    for (const int index : op.inputs) {
      CF_ASSIGN(call.inputs.emplace_back(), operandOf(frame, op, index));
    }
    const bool isStructural = isAmong(op.code, kStructural);
    CF_ASSIGN(const Values results, isStructural ? runStructural(call) : lower(call));
    if (!isStructural) noteQuantization(call);
    CF_TRY(requireDeclaredTypes(call, results));
    for (const auto& [position, value] : call.overwritten)
      if (graph.tensors[op.inputs[position]].isState) write(frame, op.inputs[position], value);
    // Results that are missing are scratch tensors, which must not be read.
    for (size_t i = 0; i < std::min(results.size(), op.outputs.size()); ++i)
      if (std::ranges::count(given, op.outputs[i]) == 0)
        write(frame, op.outputs[i],
              saturated(b, results[i], graph.tensors[op.outputs[i]], op, call.inputs));
    return ok();
  }

  Result<Values> runSubgraph(const Call& call, int callee, Region& region,
                             const Values& arguments) {
    const Subgraph& graph = model_.subgraphs[call.op.callees[callee]];
    if (graph.inputs.size() != arguments.size())
      return call.malformed(fmt::format("subgraph {} takes {} tensors, not {}", graph.index,
                                        graph.inputs.size(), arguments.size()));
    if (++depth_ > kDeepestNesting)
      return refuse(Reason::Limit, call.b.loc(), "subgraphs run themselves, or nest deeper than {}",
                    kDeepestNesting);
    Frame frame{graph, region};
    for (size_t i = 0; i < arguments.size(); ++i) write(frame, graph.inputs[i], arguments[i]);
    // An operator may overwrite an input, so none counts as given.
    for (const OperatorEntry* op : scheduleOf(graph, {}, graph.outputs, false))
      CF_TRY(run(frame, *op));
    Values results;
    for (const int index : graph.outputs) {
      CF_ASSIGN(results.emplace_back(), read(frame, index));
    }
    --depth_;
    return results;
  }

  static std::optional<Handle> handleIn(const Value* value) {
    const Tensor* held = value ? value->constant() : nullptr;
    return held && held->dtype() == DType::String ? std::optional(held->strings()) : std::nullopt;
  }

  Result<Values> runStructural(Call& call) {
    if (std::ranges::count(call.inputs, nullptr) > 0) return call.malformed("an input is missing");
    switch (call.op.code) {
      case WHILE:
        return runWhile(call);
      case IF:
        return runIf(call);
      case STABLEHLO_COMPOSITE:
        return runSubgraph(call, 0, call.b.region(), call.inputs);
      case CALL_ONCE:
        return runOnce(call);
      case VAR_HANDLE: {
        const auto& options = call.options<tflite::VarHandleOptions>();
        const Handle handle{fmt::format("container {}", textOf(options.container())),
                            std::string(textOf(options.shared_name()))};
        return Values{graph_.constant(Tensor::ofStrings({2}, handle))};
      }
      default:
        return accessVariable(call);
    }
  }

  Result<Values> accessVariable(const Call& call) {
    const std::optional<Handle> handle = handleIn(call.input(0));
    if (!handle) return call.unsupported("a variable that is chosen at run time");
    if (call.op.code == READ_VARIABLE) {
      CF_ASSIGN(Value * value, readVariable(*handle));
      return Values{value};
    }
    if (!call.input(1)) return call.malformed("it has no value to assign");
    writeVariable(*handle, call.input(1));
    return Values{};
  }

  Result<Values> runOnce(const Call& call) {
    if (depth_ > 0) return call.unsupported("a place inside another subgraph");
    if (!initializers_.insert(call.op.callees[0]).second) return Values{};
    isInitializing_ = true;
    CF_TRY(runSubgraph(call, 0, call.b.region(), {}));
    isInitializing_ = false;
    CF_TRY(handOutVariables());
    return Values{};
  }

  Result<Values> runIf(Call& call) {
    Builder& b = call.b;
    if (call.inputs.empty()) return call.malformed("it has no condition");
    CF_ASSIGN(Value * condition, conditionFrom(call, b, {call.input(0)}));
    const Values arguments(call.inputs.begin() + 1, call.inputs.end());
    if (const std::optional<int64_t> known = constantInt(condition))
      return runSubgraph(call, *known == 0, b.region(), arguments);

    std::unique_ptr<Region> then = b.newRegion();
    std::unique_ptr<Region> otherwise = b.newRegion();
    Variables ifTrueVariables = variables_;
    CF_ASSIGN(Values ifTrue, runSubgraph(call, 0, *then, arguments));
    std::swap(ifTrueVariables, variables_);
    CF_ASSIGN(Values ifFalse, runSubgraph(call, 1, *otherwise, arguments));
    CF_TRY(requireAlike(call, ifTrue, ifFalse));

    std::erase_if(variables_,
                  [&](const auto& entry) { return !ifTrueVariables.contains(entry.first); });
    std::vector<Variable*> changed;
    for (auto& [handle, variable] : variables_) {
      const Variable& other = ifTrueVariables[handle];
      variable.isFromLastCall |= other.isFromLastCall;
      if (variable.value == other.value) continue;
      changed.push_back(&variable);
      ifTrue.push_back(other.value);
      ifFalse.push_back(variable.value);
    }
    CF_TRY(requireAlike(call, ifTrue, ifFalse));
    if (ifTrue.empty()) return Values{};
    then->setResults(ifTrue);
    otherwise->setResults(ifFalse);
    Values results = b.addIf(condition, std::move(then), std::move(otherwise))->results();
    for (size_t i = 0; i < results.size(); ++i)
      if (ifTrue[i] == ifFalse[i]) results[i] = ifTrue[i];
    for (size_t i = 0; i < changed.size(); ++i)
      changed[i]->value = results[results.size() - changed.size() + i];
    results.resize(results.size() - changed.size());
    return results;
  }

  // A loop's state: its tensors, then the variables that had a value before it.
  Values withVariables(Values tensors, const Variables& before) {
    for (const auto& entry : before) tensors.push_back(variables_.at(entry.first).value);
    return tensors;
  }

  Values takeVariables(Values state, const Variables& before) {
    const size_t tensorCount = state.size() - before.size();
    variables_ = before;
    size_t position = tensorCount;
    for (auto& entry : variables_) entry.second.value = state[position++];
    state.resize(tensorCount);
    return state;
  }

  // Loop(no limit, condition(initial), initial...) { yield condition(next), next... }
  // What the body hands on unchanged is not carried, so weights and handles stay constants.
  Result<Values> runWhile(Call& call) {
    Builder& b = call.b;
    CF_ASSIGN(const Values enters, runSubgraph(call, 0, b.region(), call.inputs));
    Values operands{nullptr};
    CF_ASSIGN(operands.emplace_back(), conditionFrom(call, b, enters));
    const Variables before = variables_;
    const Values initial = withVariables(call.inputs, before);

    // The types of what is carried, by position. The Builder folds the sizes that it is told, so
    // they must hold at every step.
    std::map<size_t, Type>& carried = carriedTypes_[&call.op];
    const Subgraph& step = model_.subgraphs[call.op.callees[1]];
    for (size_t i = 0; i < std::min({call.inputs.size(), step.inputs.size(), step.outputs.size()});
         ++i)
      if (step.inputs[i] != step.outputs[i] && !handleIn(initial[i]))
        carried.try_emplace(i, initial[i]->type());
    std::erase_if(carried, [&](const auto& entry) { return entry.first >= initial.size(); });
    for (auto& [position, type] : carried) admit(type, initial[position]);

    std::unique_ptr<Region> body;
    for (bool widened = true; widened;) {
      body = b.newRegion();
      body->addArgument({DType::I64, Shape::scalar()});
      body->addArgument({DType::Bool, Shape::scalar()});
      Values arguments = initial;
      for (const auto& [position, type] : carried) arguments[position] = body->addArgument(type);
      CF_ASSIGN(Values next, runSubgraph(call, 1, *body, takeVariables(arguments, before)));
      CF_ASSIGN(const Values again, runSubgraph(call, 0, *body, next));
      next = withVariables(next, before);
      CF_TRY(requireAlike(call, arguments, next));

      widened = false;
      for (size_t i = 0; i < next.size(); ++i) {
        if (!carried.contains(i) && next[i] == initial[i]) continue;
        const auto [entry, isNew] = carried.try_emplace(i, initial[i]->type());
        widened |= admit(entry->second, next[i]) || isNew;
      }
      Builder inside(*body, b.loc());
      Values results;
      CF_ASSIGN(results.emplace_back(), conditionFrom(call, inside, again));
      for (const auto& entry : carried) results.push_back(next[entry.first]);
      body->setResults(results);
    }

    Values last = initial;
    if (carried.empty()) return takeVariables(last, before);
    for (const auto& entry : carried) operands.push_back(initial[entry.first]);
    const Node* loop =
        b.addWithBody(Op::Loop, operands, static_cast<int>(carried.size()), std::move(body));
    int result = 0;
    // A state that starts and goes on like an earlier one ends like it too.
    std::map<std::pair<int, int>, Value*> ends;
    for (const auto& [position, type] : carried) {
      last[position] = loop->result(result++);
      if (position < std::min(call.op.inputs.size(), step.outputs.size()))
        last[position] =
            ends.try_emplace({call.op.inputs[position], step.outputs[position]}, last[position])
                .first->second;
    }
    return takeVariables(last, before);
  }

  // A last write is not lowered, but the next call would see it.
  void noteSkippedWrites(const Frame& frame, const Schedule& schedule) {
    Indices skippedCallees;
    for (const OperatorEntry& op : frame.graph.operators) {
      if (op.code != CALL_ONCE && !std::ranges::binary_search(schedule, &op))
        skippedCallees.insert(skippedCallees.end(), op.callees.begin(), op.callees.end());
      if (op.code == ASSIGN_VARIABLE && !op.inputs.empty() && op.inputs[0] >= 0)
        if (const std::optional<Handle> handle = handleIn(frame.values[op.inputs[0]]))
          written_.insert(*handle);
      for (const int index : op.outputs)
        if (frame.graph.tensors[index].isState)
          written_.insert(handleOf(frame.graph, frame.graph.tensors[index]));
    }
    // Which variable a subgraph assigns is known only by lowering it.
    if (mayAssign(std::move(skippedCallees)))
      written_.insert(readFromLastCall_.begin(), readFromLastCall_.end());
  }

  bool mayAssign(Indices subgraphs) const {
    std::set<int> seen;
    for (size_t i = 0; i < subgraphs.size(); ++i) {
      if (!seen.insert(subgraphs[i]).second) continue;
      for (const OperatorEntry& op : model_.subgraphs[subgraphs[i]].operators) {
        if (op.code == ASSIGN_VARIABLE) return true;
        subgraphs.insert(subgraphs.end(), op.callees.begin(), op.callees.end());
      }
    }
    return false;
  }

  void noteQuantization(const Call& call) {
    if (isAmong(call.op.code, kExact)) return;
    const auto isQuantized = [&](int index) {
      return index >= 0 && call.graph.tensors[index].isQuantized;
    };
    const bool givesIntegers = std::ranges::any_of(call.op.outputs, isQuantized);
    source_.integerKernels |= givesIntegers;
    if (!firstQuantized_ && (givesIntegers || std::ranges::any_of(call.op.inputs, isQuantized)))
      firstQuantized_ = call.b.loc();
  }

  Status reportInexactness() {
    std::vector<Diagnostic>& warnings = source_.warnings;
    std::set<Location> reported;  // A loop's body may have been lowered more than once.
    std::erase_if(warnings,
                  [&](const Diagnostic& warning) { return !reported.insert(warning.node).second; });

    if (firstQuantized_ && options_.strict)
      return refuse(Reason::Dequantized, *firstQuantized_,
                    "the model is quantised, and the result would not round as it does")
          .note("without --strict, it is computed in float");
    if (firstQuantized_)
      warnings.push_back(refuse(
          Reason::Dequantized, *firstQuantized_,
          "the model is quantised; the result computes it in float, so it rounds differently"));
    if (options_.stream) return ok();
    for (const Handle& handle : keptVariables()) {
      if (options_.strict)
        return refuse(Reason::StateReset, handle[1],
                      "the model keeps state in this variable between calls, and the result cannot")
            .note("--stream makes the state an input and an output")
            .note("without --strict, the state starts from its saved value at each call");
      warnings.push_back(refuse(
          Reason::StateReset, handle[1],
          "the model keeps state in this variable; it starts from its saved value at each call"));
    }
    return ok();
  }

  const Model& model_;
  const ReadOptions& options_;
  Source& source_;
  Graph& graph_;
  std::set<Handle> handedOut_;
  std::vector<Handle> inputOrder_;
  int depth_ = 0;
  int64_t budget_ = kSpareLowerings;
  std::map<std::pair<const TensorEntry*, bool>, Value*> constants_;
  std::map<const OperatorEntry*, std::map<size_t, Type>> carriedTypes_;
  std::optional<Location> firstQuantized_;

  Variables variables_;
  std::set<Handle> readFromLastCall_;
  std::set<Handle> written_;
  std::set<int> initializers_;
  bool isInitializing_ = false;
};

}  // namespace

Result<Values> importInterface(const Model& model, const Interface& interface,
                               const ReadOptions& options, Source& source) {
  std::set<Handle> kept;
  // Only a reading tells the state from the variables that hold weights, which must be constants.
  // Once a variable is an input, branches that it chooses are read too, and may assign others.
  for (bool grew = options.stream; grew;) {
    Source trial{std::make_unique<Graph>()};
    for (const Value* input : source.graph->body().arguments())
      trial.graph->addInput({}, input->type());
    inferGraph(*trial.graph);
    Importer importer(model, options, trial, kept);
    CF_TRY(importer.import(interface));
    const size_t known = kept.size();
    kept.merge(importer.keptVariables());
    grew = kept.size() > known;
  }
  return Importer(model, options, source, std::move(kept)).import(interface);
}

Strings structuralOperators() {
  Strings names;
  for (const BuiltinOperator code : kStructural)
    names.emplace_back(tflite::EnumNameBuiltinOperator(code));
  return names;
}

}  // namespace cellfuse::lite
