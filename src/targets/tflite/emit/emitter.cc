#include "targets/tflite/emit/emitter.h"

#include <algorithm>

#include "ir/walk.h"
#include "ops/infer/infer.h"
#include "ops/traits.h"
#include "targets/lower/obstacles.h"
#include "targets/tflite/emit/kept_states.h"

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

bool isNarrow(DType dtype) {
  return dtype == DType::Bool || (isInteger(dtype) && bitsOf(dtype) < 32);
}

Tensor saturatedToInt32(const Tensor& integers, int64_t lowest) {
  Ints numbers = integers.toInts();
  for (int64_t& number : numbers) number = std::clamp<int64_t>(number, lowest, INT32_MAX);
  return Tensor::fromInts(DType::I32, integers.dims(), numbers);
}

// Runtimes let a caller resize a fixed axis too. A RESHAPE would then take a larger batch for a
// longer sequence without a word, where a SQUEEZE fails.
Id guardUnitBatch(Emitter& e, Id input) {
  const Type type = e.type(input);
  Dims rest = type.shape.dims();
  const int axis = type.shape[0].is(1) ? 0 : 1;
  if (type.shape.constant() || !type.shape[axis].is(1)) return input;
  rest.erase(rest.begin() + axis);
  const Id row = e.add(SQUEEZE, {input}, {type.dtype, rest}, {{"axes", Ints{axis}}});
  return std::ranges::count(rest, false, &Dim::isConstant) == 1
             ? e.reshape(row, type.shape.dims())
             : e.add(EXPAND_DIMS, {row, e.ints({axis})}, type);
}

// CompiledModel puts each output in the caller's buffer. It fails on one that its operator sizes
// while running, as a WHILE, an IF or a slice at a computed place may.
Id withSettledSize(Emitter& e, const Value* output) {
  const Node* maker = output->producer();
  const std::optional<Ints> sizes = output->shape().constant();
  const bool mayBeSizedLate = maker && (!maker->regions().empty() ||
                                        (maker->is(Op::Slice) && !maker->operand(1)->constant()));
  if (!sizes || !mayBeSizedLate) return e(output);
  return e.add(RESHAPE, {e(output), e.ints(*sizes)}, output->type());
}

}  // namespace

Status emitGraph(const Graph& graph, Program& program, Runtime runtime) {
  std::vector<const Node*> unsupported;
  Emitter e(program, runtime, unsupported, "main");
  bool hasCells = false;
  walk(graph.body(), [&](const Node& node) { hasCells |= isCell(node.op()); });
  for (size_t i = 0; i < ownPortCount(graph.inputs); ++i) {
    const Value* input = graph.body().arguments()[i];
    const Id id = e.addInput(input->type());
    e.slot(id).name = graph.inputs[i].name;
    e.bind(input, hasCells ? guardUnitBatch(e, id) : id);
  }
  KeptStates states(e, graph, program);
  e.emit(graph.body().nodes());
  if (!unsupported.empty())
    return lowering::refuseNodes(graph, unsupported, "TFLite's builtin operators");
  const bool mayBeCompiled = runtime == Runtime::LiteRt && !program.hasVariableTensors;
  for (size_t i = 0; i < ownPortCount(graph.outputs); ++i) {
    const Value* output = graph.body().results()[i];
    const Id id = e.addOutput(mayBeCompiled ? withSettledSize(e, output) : e(output));
    e.slot(id).name = graph.outputs[i].name;
  }
  states.assign();
  return ok();
}

Emitter::Emitter(Program& program, Runtime runtime, std::vector<const Node*>& unsupported,
                 std::string name)
    : program_(program),
      runtime_(runtime),
      unsupported_(unsupported),
      index_(static_cast<int>(program.subgraphs.size())),
      subgraph_(program.subgraphs.emplace_back()) {
  subgraph_.name = std::move(name);
}

Emitter::Emitter(const Emitter& outer, const std::string& role)
    : Emitter(outer.program_, outer.runtime_, outer.unsupported_,
              fmt::format("{}_{}", role, outer.program_.subgraphs.size())) {
  loc_ = outer.loc_;
}

Id Emitter::addSlot(Slot slot) {
  const DType dtype = stored(slot.type.dtype);
  if (slot.data && dtype != slot.type.dtype) slot.data = saturatedToInt32(*slot.data, INT32_MIN);
  slot.type.dtype = dtype;
  facts_.push_back({.fitsInt32 = isNarrow(dtype) || dtype == DType::I32,
                    .isNonNegative = dtype == DType::Bool || dtype == DType::U8,
                    .fitsInt16 = isNarrow(dtype)});
  return subgraph_.add(std::move(slot));
}

Id Emitter::addInput(const Type& type) { return subgraph_.inputs.emplace_back(addSlot({type})); }

Id Emitter::addOutput(Id id, bool mayPass) {
  Ids& outputs = subgraph_.outputs;
  const bool passes = mayPass && subgraph_.inputs.at(outputs.size()) == id;
  if (!passes && (facts_[id].producer < 0 || std::ranges::count(outputs, id) > 0)) {
    const std::optional<Ints> sizes = shape(id).constant();
    id = sizes ? add(RESHAPE, {id, ints(*sizes)}, type(id)) : add(CAST, {id}, type(id));
  }
  return outputs.emplace_back(id);
}

void Emitter::emit(const std::vector<Node*>& nodes) {
  const auto isPlain = [](const Value* value) {
    return !value || (value->type().isTensor() && value->rank() >= 0 && isNumeric(value->dtype()));
  };
  for (const Node* node : nodes) {
    if (!node->isUsed() || has(node->result())) continue;
    loc_ = node->loc();
    Ids ids;
    const auto isPlainOrUnused = [&](const Value* value) {
      return !value->isUsed() || isPlain(value);
    };
    if (std::ranges::all_of(node->operands(), isPlain) &&
        std::ranges::all_of(node->results(), isPlainOrUnused))
      for (const auto emitKind :
           {emitArithmetic, emitMovement, emitNetwork, emitControlFlow, emitCell})
        if (ids.empty()) ids = emitKind(*this, *node);
    for (const Value* result : node->results()) {
      const bool isEmitted = result->index() < std::ssize(ids);
      if (!isEmitted && !result->isUsed()) continue;
      if (!isEmitted) unsupported_.push_back(node);
      bind(result, isEmitted ? ids[result->index()] : addSlot({result->type()}));
    }
  }
}

Id Emitter::operator()(const Value* value) {
  if (!value) return kAbsent;
  if (value->constant() && !ids_.contains(value)) ids_[value] = constant(*value->constant());
  return ids_.at(value);
}

void Emitter::bind(const Value* value, Id id) {
  ids_[value] = id;
  if (id == kAbsent) return;
  // Inference knows more of a result's sizes than the steps that made it.
  if (!slot(id).data && facts_[id].producer >= 0 && value->rank() == shape(id).rank() &&
      !shape(id).constant())
    slot(id).type.shape = value->shape();
  if (!value->contents()) return;
  const auto isSize = [](const Dim& number) {
    return number.isConstant() ? std::in_range<int32_t>(number.value()) : isMadeOfSizes(number);
  };
  const auto isNotNegative = [](const Dim& number) { return provenAtMost(0, number); };
  facts_[id].fitsInt32 |= std::ranges::all_of(*value->contents(), isSize);
  facts_[id].isNonNegative |= std::ranges::all_of(*value->contents(), isNotNegative);
}

Id Emitter::constant(const Tensor& tensor) {
  const Id id = addSlot({.type = Type::of(tensor), .data = tensor});
  facts_[id].isFixed = true;
  if (isInteger(tensor.dtype())) {
    const Ints numbers = tensor.toInts();
    facts_[id].fitsInt32 |= std::ranges::all_of(numbers, std::in_range<int32_t, int64_t>);
    facts_[id].isNonNegative = std::ranges::all_of(numbers, [](int64_t n) { return n >= 0; });
  }
  return id;
}

Id Emitter::ints(const Ints& numbers) {
  const auto [entry, isNew] = vectors_.try_emplace(numbers);
  if (isNew) entry->second = narrow(constant(Tensor::ofInts(numbers)));
  return entry->second;
}

Emitter::Facts Emitter::factsOf(const Operator& op, DType result) const {
  const Kernel& kernel = kernelOf(op.code);
  Facts facts{.fitsInt32 = true, .isNonNegative = true, .isFixed = true, .fitsInt16 = true};
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    if (op.inputs[i] == kAbsent) continue;
    const Facts& input = facts_[op.inputs[i]];
    facts.isFixed &= input.isFixed;
    facts.fitsInt16 &= input.fitsInt16 || !kernel.isData(i);
    facts.fitsInt32 &= input.fitsInt32 || !kernel.isData(i);
    facts.isNonNegative &= input.isNonNegative || !kernel.isData(i);
  }
  if (op.code == VAR_HANDLE) return {};
  if (op.code == SHAPE) return {.fitsInt32 = true, .isNonNegative = true, .isFixed = true};
  if (op.code == ARG_MAX || op.code == ARG_MIN || op.code == WHERE)
    return {.fitsInt32 = true, .isNonNegative = true, .isFixed = facts.isFixed};
  const bool selects =
      kernel.kind == Kernel::Kind::Selects || (op.code == CAST && bitsOf(result) >= 32);
  // What is computed from sizes alone is a size too.
  const bool isOfSizes = facts.isFixed && isAmong(op.code, {ADD, SUB, MUL, NEG});
  facts.fitsInt32 &= selects || isOfSizes;
  // A quotient of whole floats is not whole.
  facts.fitsInt16 &= selects && !(op.code == DIV && isFloat(result));
  facts.isNonNegative &= selects || isAmong(op.code, {ADD, MUL, SUM, CUMSUM, SCATTER_ND});
  if (op.code == MAXIMUM)
    facts.isNonNegative = isNonNegative(op.inputs[0]) || isNonNegative(op.inputs[1]);
  return facts;
}

Ids Emitter::append(Builtin code, const Ids& inputs, const std::vector<Type>& results,
                    Attributes options) {
  Operator op{.code = code, .inputs = inputs, .options = std::move(options), .loc = loc_};
  for (const Type& result : results) {
    const Facts derived = factsOf(op, result.dtype);
    Facts& facts = facts_[op.outputs.emplace_back(addSlot({result}))];
    facts = {static_cast<int>(subgraph_.operators.size()), facts.fitsInt32 || derived.fitsInt32,
             facts.isNonNegative || derived.isNonNegative, derived.isFixed,
             facts.fitsInt16 || derived.fitsInt16};
  }
  return subgraph_.operators.emplace_back(std::move(op)).outputs;
}

// A type that the kernel has and that holds the data exactly; the data's own if there is none.
DType Emitter::workingType(const Kernel& kernel, const Ids& inputs) const {
  using enum DType;
  DType own = Unknown;
  bool fit = true;
  bool fitFloat = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == kAbsent || !kernel.isData(i)) continue;
    own = type(inputs[i]).dtype;
    fitFloat &= facts_[inputs[i]].fitsInt16;
    fit &= facts_[inputs[i]].fitsInt32;
  }
  const bool computes = kernel.kind == Kernel::Kind::Computes;
  if (kernel.takes(own, runtime_) || kernel.code == CAST) return own;
  const std::pair<DType, bool> choices[] = {
      {I32, isNarrow(own) || (own == I64 && fit && !computes)},
      {I64, own == I32 || own == U32},
      {F32, own == F16 || (fitFloat && !computes)}};
  for (const auto& [dtype, isExact] : choices)
    if (isExact && kernel.takes(dtype, runtime_)) return dtype;
  return own;
}

Ids Emitter::addMany(Builtin code, Ids inputs, std::vector<Type> results, Attributes options) {
  const Kernel& kernel = kernelOf(code);
  const DType working = workingType(kernel, inputs);
  DType own = working;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == kAbsent || !kernel.isData(i) || type(inputs[i]).dtype == working) continue;
    own = type(inputs[i]).dtype;
    inputs[i] = working == DType::I32 ? narrow(inputs[i]) : cast(inputs[i], working);
  }
  const size_t dataResults = kernel.kind == Kernel::Kind::Tests || own == working ? 0
                             : code == TOPK_V2                                    ? 1
                                                                                  : results.size();
  for (size_t i = 0; i < dataResults; ++i) results[i].dtype = working;
  Ids outputs = append(code, inputs, results, std::move(options));
  for (size_t i = 0; i < dataResults; ++i) outputs[i] = cast(outputs[i], own);
  return outputs;
}

Id Emitter::add(Builtin code, Ids inputs, Type result, Attributes options) {
  return addMany(code, std::move(inputs), {std::move(result)}, std::move(options)).front();
}

Id Emitter::cast(Id x, DType dtype) {
  dtype = stored(dtype);
  if (type(x).dtype == dtype) return x;
  if (slot(x).data) return constant(slot(x).data->cast(dtype));
  if (const auto found = casts_.find({x, dtype}); found != casts_.end()) return found->second;
  // A cast that lost nothing need not have happened.
  if (const int producer = facts_[x].producer; producer >= 0 && facts_[x].fitsInt16) {
    const Operator& op = subgraph_.operators[producer];
    if (op.code == CAST && facts_[op.inputs[0]].fitsInt16 && bitsOf(type(x).dtype) >= 32 &&
        type(x).dtype != DType::U32 && type(x).dtype != DType::U64)
      return cast(op.inputs[0], dtype);
  }
  // Micro cannot cast to bool.
  const Id result = dtype == DType::Bool
                        ? elementwise(NOT_EQUAL, {x, scalar(type(x).dtype, 0)}, dtype)
                        : add(CAST, {x}, {dtype, shape(x)});
  return casts_[{x, dtype}] = result;
}

Id Emitter::narrow(Id x, int depth) {
  if (type(x).dtype != DType::I64) return cast(x, DType::I32);
  if (const auto found = casts_.find({x, DType::I32}); found != casts_.end()) return found->second;
  if (const std::optional<Tensor>& data = slot(x).data)
    return constant(saturatedToInt32(*data, -INT32_MAX));
  if (facts_[x].producer < 0 || depth == 0) return cast(x, DType::I32);
  Operator op = subgraph_.operators[facts_[x].producer];
  if (op.code == CAST && facts_[op.inputs[0]].fitsInt32) return narrow(op.inputs[0], depth - 1);
  // These give the same low 32 bits from the low 32 bits of their data.
  const bool isExact = isAmong(op.code, {ADD, SUB, MUL, CONCATENATION, EXPAND_DIMS, GATHER, RESHAPE,
                                         SQUEEZE, STRIDED_SLICE});
  const bool isSource = op.code == SHAPE || op.code == ARG_MAX || op.code == ARG_MIN;
  const auto isLargeConstant = [&](Id id) { return slot(id).data && !facts_[id].fitsInt32; };
  if (!isSource && (!isExact || std::ranges::any_of(op.inputs, isLargeConstant)))
    return cast(x, DType::I32);
  for (size_t i = 0; i < op.inputs.size() && !isSource; ++i)
    if (kernelOf(op.code).isData(i)) op.inputs[i] = narrow(op.inputs[i], depth - 1);
  const Id result = add(op.code, op.inputs, {DType::I32, shape(x)}, op.options);
  facts_[result].isNonNegative |= isNonNegative(x);
  return casts_[{x, DType::I32}] = result;
}

Id Emitter::saturated(Id x) {
  if (slot(x).data || facts_[x].fitsInt32) return narrow(x);
  const Id high = elementwise(MINIMUM, {x, scalar(type(x).dtype, INT32_MAX)});
  return cast(elementwise(MAXIMUM, {high, scalar(type(x).dtype, -INT32_MAX)}), DType::I32);
}

}  // namespace cellfuse::tflite_writer
