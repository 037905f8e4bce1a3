#include "targets/tflite/emit/kept_states.h"

#include <algorithm>

#include "ir/cell.h"

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

Id addHandle(Emitter& e, const std::string& name) {
  const Id handle = e.add(VAR_HANDLE, {}, {DType::I32, Shape::scalar()}, {{"shared_name", name}});
  e.slot(handle).isResource = true;
  return handle;
}

// There is no integer RNN. With all its gates open, an LSTM gives tanh(1) and then tanh(2).
Id wasCalledByLstm(Emitter& e) {
  constexpr double kOpen = 7.9;
  constexpr double kBetween = 0.86;
  const Type state{DType::F32, Dims{1, 1}};
  Ids inputs{e.constant(Tensor::zeros(DType::F32, {1, 1, 1}))};
  inputs.insert(inputs.end(), 8, e.constant(Tensor::zeros(DType::F32, {1, 1})));
  inputs.insert(inputs.end(), 3, kAbsent);
  inputs.insert(inputs.end(), 4, e.constant(Tensor::filled(DType::F32, {1}, kOpen)));
  inputs.insert(inputs.end(), {kAbsent, kAbsent, e.addVariable(state), e.addVariable(state)});
  inputs.insert(inputs.end(), 4, kAbsent);
  const Id h = e.add(UNIDIRECTIONAL_SEQUENCE_LSTM, inputs, {DType::F32, Dims{1, 1, 1}},
                     {{"cell_clip", 2.0F}});
  e.lastOperator().activation = FusedActivation::TANH;
  return e.elementwise(GREATER, {e.reshape(h, {}), e.scalar(DType::F32, kBetween)}, DType::Bool);
}

bool isOwnStateOfCell(const KeptState& state) {
  const Node* node = state.after->producer();
  if (!node || !isCell(node->op()) || state.before->uses().size() != 1) return false;
  const Cell cell = Cell::of(*node);
  const int result = state.after->index();
  return result > 0 && state.before == (result == 1 ? cell.h0 : cell.c0) &&
         state.before->shape().sameAs(state.after->shape());
}

}  // namespace

KeptStates::KeptStates(Emitter& e, const Graph& graph, Program& program)
    : e_(e), program_(program) {
  const std::vector<KeptState> states = keptStatesOf(graph);
  for (size_t i = 0; i < ownPortCount(graph.inputs) && !states.empty(); ++i)
    if (const Value* input = graph.body().arguments()[i]; !input->shape().constant())
      openShapes_.push_back(e.shapeOf(e(input)));
  for (const KeptState& state : states) {
    e.setLoc(state.keeper.name);
    // Resizing an input clears the variable tensors.
    const bool lasts = openShapes_.empty() || state.keeper.isVariableTensor;
    const bool staysInCell = lasts && state.keeper.sharedKey.empty() && isOwnStateOfCell(state);
    e.bind(state.before, staysInCell ? e.addVariable(state.before->type()) : read(state));
  }
}

Id KeptStates::handleOf(const std::string& key, const Type& type, std::optional<Tensor> saved) {
  std::vector<Resource>& resources = program_.resources;
  auto resource = key.empty() ? resources.end() : std::ranges::find(resources, key, &Resource::key);
  if (resource == resources.end()) {
    resources.push_back({key, fmt::format("state_{}", resources.size()), type, std::move(saved)});
    resource = resources.end() - 1;
  }
  return addHandle(e_, resource->name);
}

Id KeptStates::read(const KeptState& state) {
  const Type& type = state.before->type();
  const Id handle = handleOf(state.keeper.sharedKey, type, state.saved);
  if (state.after != state.before) assignments_.push_back({handle, type, state.after});
  const Id value = e_.add(READ_VARIABLE, {handle}, type);
  // Micro's reset clears resource variables too. LiteRT's does not, and concerns one signature.
  if (e_.runtime() == Runtime::Micro || !state.keeper.sharedKey.empty() ||
      !program_.hasVariableTensors)
    return value;
  Id goesOn = wasCalledSinceReset();
  if (!openShapes_.empty() && !state.keeper.isVariableTensor) {
    if (wasCalledOrResized_ == kAbsent)
      wasCalledOrResized_ = e_.elementwise(LOGICAL_OR, {goesOn, wasResized()});
    goesOn = wasCalledOrResized_;
  }
  return e_.add(SELECT_V2, {goesOn, value, e_.scalar(type.dtype, 0)}, type);
}

// A reset shows only in a variable tensor, which only a recurrent operator can both read and
// write. This one counts the calls: h = min(h + 1, 6).
Id KeptStates::wasCalledSinceReset() {
  if (wasCalled_ != kAbsent) return wasCalled_;
  const auto filled = [&](const Ints& sizes, double value) {
    return e_.constant(Tensor::filled(DType::F32, sizes, value));
  };
  const Type type{DType::F32, Dims{1, 1}};
  if (e_.isForIntegers()) return wasCalled_ = wasCalledByLstm(e_);
  const Id calls = e_.add(RNN,
                          {filled({1, 1}, 0), filled({1, 1}, 0), filled({1, 1}, 1), filled({1}, 1),
                           e_.addVariable(type)},
                          type);
  e_.lastOperator().activation = FusedActivation::RELU6;
  return wasCalled_ = e_.elementwise(GREATER, {e_.reshape(calls, {}), e_.scalar(DType::F32, 1)},
                                     DType::Bool);
}

// Tells a resize from a reset: whether the inputs had other sizes at the last call.
Id KeptStates::wasResized() {
  const Id sizes = e_.concat(openShapes_, 0);
  const Type type = e_.type(sizes);
  const Id handle = handleOf({}, type);
  const Id differs =
      e_.elementwise(NOT_EQUAL, {e_.add(READ_VARIABLE, {handle}, type), sizes}, DType::Bool);
  e_.addMany(ASSIGN_VARIABLE, {handle, sizes}, {});
  const Id count =
      e_.add(SUM, {e_.cast(differs, DType::I32), e_.ints({0})}, {DType::I32, Shape::scalar()});
  return e_.cast(count, DType::Bool);
}

void KeptStates::assign() {
  for (const auto& [handle, type, next] : assignments_) {
    Id value = e_(next);
    if (!e_.shape(value).sameAs(type.shape))
      value = e_.add(RESHAPE, {value, e_.ints(*type.shape.constant())}, type);
    e_.addMany(ASSIGN_VARIABLE, {handle, value}, {});
  }
}

Status checkKeptStates(const Graph& graph) {
  for (const KeptState& state : keptStatesOf(graph))
    if (!state.before->shape().constant())
      return cannotKeep(state.keeper.name, "TFLite's variables need fixed sizes, and it has " +
                                               state.before->shape().str())
          .advise("or give the inputs' sizes with --shape");
  return ok();
}

void addInitializer(Program& program, Runtime runtime) {
  if (program.resources.empty()) return;
  std::vector<const Node*> unsupported;
  Emitter e(program, runtime, unsupported, "first_states");
  for (const Resource& resource : program.resources) {
    e.setLoc(resource.name);
    const Type& type = resource.type;
    const Id first = e.constant(resource.saved ? *resource.saved
                                               : Tensor::zeros(type.dtype, *type.shape.constant()));
    e.addMany(ASSIGN_VARIABLE, {addHandle(e, resource.name), first}, {});
  }
  for (const Signature& signature : program.signatures) {
    std::vector<Operator>& operators = program.subgraphs[signature.subgraph].operators;
    operators.insert(operators.begin(), {.code = CALL_ONCE, .options = {{"init", e.index()}}});
  }
}

}  // namespace cellfuse::tflite_writer
