#include "read/tflite/importer.h"

#include <algorithm>
#include <map>
#include <set>

#include "ops/infer/infer.h"
#include "read/tflite/control_flow.h"
#include "read/tflite/model.h"
#include "read/tflite/quantization.h"
#include "read/tflite/schedule.h"
#include "read/tflite/variables.h"

namespace cellfuse::lite {
namespace {

using enum BuiltinOperator;

constexpr int kDeepestNesting = 64;
// Subgraphs are inlined, and a loop's is lowered again when a shape turns out to change.
constexpr int64_t kLoweringsPerOperator = 64;
constexpr int64_t kSpareLowerings = 1 << 17;

constexpr auto kStructural = {ASSIGN_VARIABLE,     CALL_ONCE,  IF,   READ_VARIABLE,
                              STABLEHLO_COMPOSITE, VAR_HANDLE, WHILE};

// The values of one subgraph's tensors, at one place in the IR.
struct Frame {
  const Subgraph& graph;
  Region& region;
  Values values = Values(graph.tensors.size());
};

// Also keeps stored integers from being taken for the real numbers that they stand for.
void requireDeclaredTypes(const Call& call, const Values& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const DType declared = call.resultType(i);
    if (isNumeric(declared) && results[i]->type().isTensor() && results[i]->dtype() != declared)
      call.unsupported(fmt::format("a result of type {} where its inputs give {}", nameOf(declared),
                                   nameOf(results[i]->dtype())));
  }
}

Diagnostic approximatedKernels(const Location& first, const Source& source) {
  if (!source.integerKernels)
    return {Reason::Dequantized, first,
            "the weights are quantised; the result multiplies by them in float, so it rounds "
            "differently"};
  return {Reason::Dequantized,
          first,
          "the model runs on integers; the result rounds and saturates each tensor as it "
          "does, but a kernel may round the other way",
          {"--dequantize gives the plain float model, in which recurrent layers can be fused"}};
}

class Importer {
 public:
  /// The variables in `handedOut` become inputs, and their last values further results.
  Importer(const Model& model, const ReadOptions& options, Source& source, KeptVariables handedOut)
      : model_(model),
        options_(options),
        source_(source),
        graph_(*source.graph),
        variables_(model, graph_, std::move(handedOut)),
        controlFlow_(model, variables_.current, std::bind_front(&Importer::runSubgraph, this)) {
    for (const Subgraph& graph : model.subgraphs)
      budget_ += kLoweringsPerOperator * std::ssize(graph.operators);
  }

  Values import(const Interface& interface) {
    const Subgraph& graph = *interface.graph;
    const Schedule schedule = variables_.scheduleFor(graph, interface.inputs, interface.outputs);
    requireSupport(graph, schedule);
    variables_.resetStates();
    variables_.handOut();
    Frame frame{graph, graph_.body()};
    for (size_t i = 0; i < interface.inputs.size(); ++i) {
      const TensorEntry& tensor = graph.tensors[interface.inputs[i]];
      Builder b(graph_.body(), tensor.name());
      Value* real = dequantized(b, graph_.body().argument(static_cast<int>(i)), tensor);
      write(frame, tensor.index, real);
    }
    for (const OperatorEntry* op : schedule) run(frame, *op, interface.inputs);
    Values results;
    for (const int index : interface.outputs) {
      const TensorEntry& tensor = graph.tensors[index];
      Builder b(graph_.body(), tensor.name());
      results.push_back(quantized(b, read(frame, index), tensor));
    }
    variables_.noteSkippedWrites(graph, frame.values, schedule);
    reportInexactness();
    const Values states = variables_.lastValues();
    results.insert(results.end(), states.begin(), states.end());
    return results;
  }

  KeptVariables keptVariables() const { return variables_.kept(); }

 private:
  // Names all the unsupported operators at once.
  void requireSupport(const Subgraph& main, const Schedule& schedule) const {
    std::vector<std::pair<const Subgraph*, Schedule>> pending{{&main, schedule}};
    std::set<int> seen;
    std::map<std::string, Location> missing;
    while (!pending.empty()) {
      const auto [graph, ops] = std::move(pending.back());
      pending.pop_back();
      for (const OperatorEntry* op : ops) {
        if (!isSupported(*op)) missing.try_emplace(op->name(), graph->locationOf(*op));
        for (const int index : op->callees) {
          const Subgraph& callee = model_.subgraphs[index];
          if (seen.insert(index).second) pending.emplace_back(&callee, scheduleOfCallee(callee));
        }
      }
    }
    if (missing.empty()) return;
    Refusal refusal = refuse(Reason::UnsupportedOperator, missing.begin()->second,
                             "the outputs need operators that cellfuse cannot convert");
    for (const auto& [name, where] : missing)
      refusal.notes.push_back(fmt::format("{}, at {}", name, where));
    reject(std::move(refusal).advise("--inputs and --outputs can cut them off"));
  }

  Value* read(Frame& frame, int index) {
    const TensorEntry& tensor = frame.graph.tensors[index];
    if (tensor.isState) return variables_.read(handleOf(frame.graph, tensor));
    return frame.values[index] ? frame.values[index] : constant(frame.graph, tensor, false);
  }

  void write(Frame& frame, int index, Value* value) {
    const TensorEntry& tensor = frame.graph.tensors[index];
    if (value->name.empty()) value->name = tensor.name();
    if (tensor.isState) return variables_.write(handleOf(frame.graph, tensor), value);
    frame.values[index] = value;
  }

  Value* constant(const Subgraph& graph, const TensorEntry& tensor, bool isSigned) {
    Value*& value = constants_[{&tensor, isSigned}];
    if (value) return value;
    if (tensor.data.empty() && tensor.table->external_buffer() == 0 && !tensor.table->sparsity() &&
        checkedElementCount(tensor.dims()) != 0) {
      if (std::ranges::count(graph.inputs, tensor.index) > 0)
        reject(refuse(Reason::AmbiguousInterface, tensor.name(),
                      "the outputs need this input of the model too")
                   .advise("add it to --inputs"));
      malformedAt(tensor.name(), "it is read, but has no data and no operator before writes it");
    }
    value = graph_.constant(constantOf(model_, graph, tensor, isSigned));
    if (value->name.empty()) value->name = tensor.name();
    if (tensor.isQuantized) {
      source_.weightStorage = Source::WeightStorage::Int8;
    } else if (tensor.type() == TensorType::FLOAT16 &&
               source_.weightStorage == Source::WeightStorage::Float32) {
      source_.weightStorage = Source::WeightStorage::Float16;
    }
    return value;
  }

  Value* operandOf(Frame& frame, const OperatorEntry& op, int index) {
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
  void run(Frame& frame, const OperatorEntry& op, const Indices& given = {}) {
    const Subgraph& graph = frame.graph;
    Builder b(frame.region, graph.locationOf(op));
    if (--budget_ < 0)
      reject(Reason::Limit, b.loc(), "the subgraphs run each other too often to be inlined");
    Call call{b, graph, op, options_};
    for (const int index : op.inputs) call.inputs.push_back(operandOf(frame, op, index));
    const bool isStructural = op.isAmong(kStructural);
    const Values results = isStructural ? runStructural(call) : lower(call);
    if (!isStructural) noteQuantization(call);
    requireDeclaredTypes(call, results);
    for (const auto& [position, value] : call.overwritten)
      if (graph.tensors[op.inputs[position]].isState) write(frame, op.inputs[position], value);
    // Results that are missing are scratch tensors, which must not be read.
    for (size_t i = 0; i < std::min(results.size(), op.outputs.size()); ++i) {
      if (std::ranges::count(given, op.outputs[i]) > 0) continue;
      const TensorEntry& tensor = graph.tensors[op.outputs[i]];
      write(frame, tensor.index, isStructural ? results[i] : call.heldIn(tensor, results[i]));
    }
  }

  Values runSubgraph(const Call& call, int callee, Region& region, const Values& arguments) {
    const Subgraph& graph = model_.subgraphs[call.op.callees[callee]];
    if (graph.inputs.size() != arguments.size())
      call.malformed(fmt::format("subgraph {} takes {} tensors, not {}", graph.index,
                                 graph.inputs.size(), arguments.size()));
    if (++depth_ > kDeepestNesting)
      reject(Reason::Limit, call.b.loc(), "subgraphs run themselves, or nest deeper than {}",
             kDeepestNesting);
    Frame frame{graph, region};
    for (size_t i = 0; i < arguments.size(); ++i) write(frame, graph.inputs[i], arguments[i]);
    for (const OperatorEntry* op : scheduleOfCallee(graph)) run(frame, *op);
    Values results;
    for (const int index : graph.outputs) results.push_back(read(frame, index));
    --depth_;
    return results;
  }

  Values runStructural(Call& call) {
    if (std::ranges::count(call.inputs, nullptr) > 0) call.malformed("an input is missing");
    resetStatesOfCallees(call);
    switch (call.op.code) {
      case WHILE:
        return controlFlow_.runWhile(call);
      case IF:
        return controlFlow_.runIf(call);
      case STABLEHLO_COMPOSITE:
        return runSubgraph(call, 0, call.b.region(), call.inputs);
      case CALL_ONCE:
        return runOnce(call);
      case VAR_HANDLE:
        return {graph_.constant(Tensor::ofStrings({2}, handleOf(call.op)))};
      default:
        return accessVariable(call);
    }
  }

  void resetStatesOfCallees(const Call& call) {
    for (const int index : call.op.callees) {
      const Subgraph& callee = model_.subgraphs[index];
      const TensorEntry* state = call.op.code == WHILE ? stateReadFirstIn(callee) : nullptr;
      if (state && !options_.resetState)
        reject(cannotKeep(state->name(),
                          "it lies in a WHILE, where LiteRT's memory planning decides whether one "
                          "step sees the last one's"));
      variables_.resetStatesOf(callee, call.b);
    }
  }

  Values accessVariable(const Call& call) {
    const std::optional<Handle> handle = handleIn(call.input(0));
    if (!handle) call.unsupported("a variable that is chosen at run time");
    if (call.op.code == READ_VARIABLE) return {variables_.read(*handle)};
    if (!call.input(1)) call.malformed("it has no value to assign");
    variables_.write(*handle, call.input(1));
    return {};
  }

  Values runOnce(const Call& call) {
    if (depth_ > 0) call.unsupported("a place inside another subgraph");
    if (!initializers_.insert(call.op.callees[0]).second) return {};
    variables_.isInitializing = true;
    runSubgraph(call, 0, call.b.region(), {});
    variables_.isInitializing = false;
    variables_.handOut();
    return {};
  }

  void noteQuantization(const Call& call) {
    if (options_.dequantize || onlyMovesIntegers(call.graph, call.op)) return;
    const auto isQuantized = [&](int index) {
      return index >= 0 && call.graph.tensors[index].isQuantized;
    };
    const bool givesIntegers = std::ranges::any_of(call.op.outputs, isQuantized);
    source_.integerKernels |= givesIntegers;
    if (!firstQuantized_ && (givesIntegers || std::ranges::any_of(call.op.inputs, isQuantized)))
      firstQuantized_ = call.b.loc();
  }

  void reportInexactness() {
    if (firstQuantized_ && options_.strict)
      reject(
          refuse(Reason::Dequantized, *firstQuantized_,
                 "the model has quantised kernels, whose rounding the result only approximates")
              .advise(
                  "convert it without --strict, or with --dequantize for the plain float model"));
    if (firstQuantized_) source_.warnings.push_back(approximatedKernels(*firstQuantized_, source_));
  }

  const Model& model_;
  const ReadOptions& options_;
  Source& source_;
  Graph& graph_;
  VariableStore variables_;
  ControlFlow controlFlow_;
  int depth_ = 0;
  int64_t budget_ = kSpareLowerings;
  std::map<std::pair<const TensorEntry*, bool>, Value*> constants_;
  std::optional<Location> firstQuantized_;
  std::set<int> initializers_;
};

bool hasVariables(const Model& model) {
  return std::ranges::any_of(model.subgraphs, [](const Subgraph& graph) {
    return !handlesIn(graph).empty() || std::ranges::any_of(graph.tensors, &TensorEntry::isState);
  });
}

}  // namespace

Values importInterface(const Model& model, const Interface& interface, const ReadOptions& options,
                       Source& source) {
  KeptVariables kept;
  if (options.keepsOtherSignatures && !options.resetState)
    for (const Handle& handle : variablesSharedBy(model, *interface.graph))
      kept[handle].keeper = {.name = handle[1], .sharedKey = handle[0] + "\n" + handle[1]};
  // Only a reading tells the state from the variables that hold weights, which must be constants.
  // Once a variable is an input, branches that it chooses are read too, and may assign others.
  for (bool grew = !options.resetState && hasVariables(model); grew;) {
    Source trial{std::make_unique<Graph>()};
    for (const Value* input : source.graph->body().arguments())
      trial.graph->addInput({}, input->type());
    inferGraph(*trial.graph);
    Importer importer(model, options, trial, kept);
    importer.import(interface);
    const size_t known = kept.size();
    kept.merge(importer.keptVariables());
    grew = kept.size() > known;
  }
  return Importer(model, options, source, std::move(kept)).import(interface);
}

bool isSupported(const OperatorEntry& op) { return hasLowering(op) || op.isAmong(kStructural); }

}  // namespace cellfuse::lite
