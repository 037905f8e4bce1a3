#include "read/tflite/ops/lowering.h"

#include <algorithm>
#include <map>

#include "read/common/tensorflow/ops/lowering.h"
#include "read/tflite/integer_weights.h"
#include "read/tflite/quantization.h"

namespace cellfuse::lite {
namespace {

const std::map<BuiltinOperator, const Lowering*>& table() {
  static const auto rows = [] {
    std::map<BuiltinOperator, const Lowering*> byCode;
    for (const Lowerings group :
         {mathLowerings(), networkLowerings(), recurrentLowerings(), shapeLowerings()})
      for (const Lowering& row : group) CF_ASSERT(byCode.emplace(row.code, &row).second);
    return byCode;
  }();
  return rows;
}

class NoSurroundings final : public tf::Surroundings {
  std::optional<tf::TfNode> producer(const tf::TfNode&, int) const override { return std::nullopt; }
  const tf::ListOrigin* originOf(const Value*) const override { return nullptr; }
};

}  // namespace

const void* emptyTable() {
  // A vtable without fields, and the table's offset back to it.
  alignas(8) static constexpr uint8_t kBytes[] = {4, 0, 4, 0, 4, 0, 0, 0};
  return kBytes + 4;
}

DType Call::resultType(size_t index) const {
  if (index >= op.outputs.size()) return DType::Unknown;
  const TensorEntry& tensor = graph.tensors[op.outputs[index]];
  return tensor.isQuantized ? DType::F32 : tflite::dtypeOf(tensor.type());
}

bool Call::runsOnIntegers() const {
  return !readOptions.dequantize && input(0) && inputTensor(0).isQuantized;
}

Value* Call::heldIn(const TensorEntry& tensor, Value* real) const {
  if (!tensor.isQuantized) return real;
  if (readOptions.dequantize) return withImpliedActivation(b, real, tensor, op, inputs);
  return asStored(b, real, graph, op, tensor);
}

void Call::requireRank(size_t index, int rank) const {
  if (!input(index)) malformed(fmt::format("input {} is missing", index));
  if (input(index)->rank() < 0)
    reject(Reason::UnknownRank, b.loc(), "{} needs the rank of its input {}", op.name(), index);
  if (input(index)->rank() == rank) return;
  malformed(fmt::format("its input {} must have rank {}", input(index)->type().str(), rank));
}

Values Call::tensorFlow(const tf::NodeDef& def, const Values& operands) const {
  if (std::ranges::count(operands, nullptr) > 0) malformed("an input is missing");
  const tf::Operation operation{b.loc(), def.op(), def};
  NoSurroundings surroundings;
  try {
    return tf::lower(b, tf::TfNode(operation, operands, surroundings));
  } catch (Rejected& rejected) {
    rejected.refusal.notes.push_back(fmt::format("the file calls this operator {}", op.name()));
    throw;
  }
}

Values Call::tensorFlow(std::string_view name, const Values& operands,
                        tf::NodeAttributes attributes) const {
  for (const int index : op.inputs) {
    const DType dtype = index < 0 ? DType::Unknown : tflite::dtypeOf(graph.tensors[index].type());
    if (tf::isComplex(dtype)) attributes.emplace_back("T", dtype);
  }
  return tensorFlow(tf::OwnedNodeDef(name, attributes).view(), operands);
}

Values Call::activated(Value* x, ActivationFunctionType activation, Value* bias) const {
  const Term y(b, bias ? b.add(Op::Add, {x, b.cast(bias, x->dtype())}) : x);
  switch (activation) {
    case ActivationFunctionType::NONE:
      return {y};
    case ActivationFunctionType::RELU:
      return tensorFlow("Relu", {y});
    case ActivationFunctionType::RELU_N1_TO_1:
      return {y.clip(-1, 1)};
    case ActivationFunctionType::RELU6:
      return {y.clip(0, 6)};
    default:
      // Outside recurrent layers, runtimes disagree: some refuse these, and some ignore them.
      unsupported(fmt::format("the fused activation {}",
                              tflite::EnumNameActivationFunctionType(activation)));
  }
}

void Call::unsupported(std::string_view what, Strings notes) const {
  reject(Diagnostic{Reason::UnsupportedFeature, b.loc(),
                    fmt::format("{} is not supported with {}", op.name(), what), std::move(notes)});
}

void Call::malformed(std::string_view what) const {
  reject(Reason::MalformedModel, b.loc(), "invalid {}: {}", op.name(), what);
}

bool hasLowering(const OperatorEntry& op) {
  return op.code == BuiltinOperator::CUSTOM ? isKnownCustomOperator(op.customCode)
                                            : table().contains(op.code);
}

Strings loweredOperators() {
  Strings names;
  for (const auto& row : table()) names.emplace_back(tflite::EnumNameBuiltinOperator(row.first));
  return names;
}

Values lower(Call& call) {
  if (call.op.code == BuiltinOperator::CUSTOM) return lowerCustomOperator(call);
  const Lowering& row = *table().at(call.op.code);
  for (int i = 0; i < row.inputs; ++i)
    if (!call.input(i)) call.malformed(fmt::format("input {} is missing", i));
  if (call.op.outputs.empty()) call.malformed("it has no result");
  for (const Value* input : call.inputs)
    if (input && (!input->type().isTensor() || !isNumeric(input->dtype())))
      call.unsupported(fmt::format("an input of type {}", input->type().str()));
  const Region& region = call.b.region();
  const Node* before = region.terminator().previous();
  Values results = row.lower ? row.lower(call) : call.tensorFlow(row.same, call.inputs);
  if (!call.readOptions.dequantize && call.graph.tensors[call.op.outputs[0]].isQuantized)
    restoreIntegerWeights(call, before ? before->next() : region.front());
  return results;
}

}  // namespace cellfuse::lite
