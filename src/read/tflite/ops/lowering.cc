#include "read/tflite/ops/lowering.h"

#include <algorithm>
#include <map>

#include "files/file_tree.h"
#include "read/common/tensorflow/ops/lowering.h"
#include "read/tflite/quantization.h"
#include "support/words.h"

namespace cellfuse::lite {
namespace {

// Each is TensorFlow's operator of the same name, with its inputs and no attributes.
constexpr std::string_view kNamesakes =
    "ABS ADD_N ATAN2 BATCH_TO_SPACE_ND BITWISE_XOR BROADCAST_ARGS BROADCAST_TO CEIL "
    "COMPLEX_ABS COS ELU EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND "
    "GREATER GREATER_EQUAL IMAG LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR "
    "LOG_SOFTMAX MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MINIMUM NEG NOT_EQUAL POW "
    "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANGE RANK REAL RELU REVERSE_V2 ROUND RSQRT "
    "SCATTER_ND SELECT SELECT_V2 SIGN SIN SLICE SPACE_TO_BATCH_ND SPARSE_TO_DENSE SQRT SQUARE "
    "SQUARED_DIFFERENCE TANH TILE TRANSPOSE UNSORTED_SEGMENT_SUM WHERE ZEROS_LIKE";

/// The row that makes FLOOR_DIV a FloorDiv.
Lowering namesakeRow(BuiltinOperator code) {
  static const Strings kOps = tf::loweredOps();
  std::string name = lowerCase(tflite::EnumNameBuiltinOperator(code));
  std::erase(name, '_');
  const auto op = std::ranges::find(kOps, name, lowerCase);
  CF_ASSERT(op != kOps.end());
  return {code, tf::findLowering(*op)->inputs, nullptr, *op};
}

const std::map<BuiltinOperator, Lowering>& table() {
  static const auto rows = [] {
    std::map<BuiltinOperator, Lowering> byCode;
    for (const BuiltinOperator code : tflite::EnumValuesBuiltinOperator())
      if (hasWord(kNamesakes, tflite::EnumNameBuiltinOperator(code)))
        byCode.emplace(code, namesakeRow(code));
    for (const Lowerings group :
         {mathLowerings(), networkLowerings(), recurrentLowerings(), shapeLowerings()})
      for (const Lowering& row : group) CF_ASSERT(byCode.emplace(row.code, row).second);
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

Term activate(Term x, ActivationFunctionType activation) {
  using enum ActivationFunctionType;
  if (activation == RELU6) return x.clip(0, 6);
  if (activation == RELU_N1_TO_1) return x.clip(-1, 1);
  return activation == NONE ? x : x.apply(activation == TANH ? Op::Tanh : Op::Relu);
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

Values Call::same(tf::NodeAttributes attributes) const {
  return tensorFlow(table().at(op.code).same, inputs, std::move(attributes));
}

Values Call::activated(Value* x, ActivationFunctionType activation, Value* bias) const {
  using enum ActivationFunctionType;
  const Term y(b, bias ? b.add(Op::Add, {x, b.cast(bias, x->dtype())}) : x);
  // Outside recurrent layers, runtimes disagree: some refuse the others, and some ignore them.
  if (activation < NONE || activation > RELU6)
    unsupported(
        fmt::format("the fused activation {}", tflite::EnumNameActivationFunctionType(activation)));
  return activation == RELU ? tensorFlow("Relu", {y}) : Values{activate(y, activation)};
}

void Call::unsupported(std::string_view what, Strings notes) const {
  reject(Diagnostic{Reason::UnsupportedFeature, b.loc(),
                    fmt::format("{} is not supported with {}", op.name(), what), std::move(notes)});
}

void Call::malformed(std::string_view what) const {
  malformedAt(b.loc(), "invalid {}: {}", op.name(), what);
}

bool hasLowering(const OperatorEntry& op) {
  return op.code == BuiltinOperator::CUSTOM ? isKnownCustomOperator(op.customCode)
                                            : table().contains(op.code);
}

Values lower(Call& call) {
  if (call.op.code == BuiltinOperator::CUSTOM) return lowerCustomOperator(call);
  const Lowering& row = table().at(call.op.code);
  for (int i = 0; i < row.inputs; ++i)
    if (!call.input(i)) call.malformed(fmt::format("input {} is missing", i));
  if (call.op.outputs.empty()) call.malformed("it has no result");
  for (const Value* input : call.inputs)
    if (input && (!input->type().isTensor() || !isNumeric(input->dtype())))
      call.unsupported(fmt::format("an input of type {}", input->type().str()));
  const Region& region = call.b.region();
  const Node* before = region.terminator().previous();
  Values results = row.lower ? row.lower(call) : call.same({});
  if (!call.readOptions.dequantize && call.graph.tensors[call.op.outputs[0]].isQuantized)
    restoreIntegerWeights(call, before ? before->next() : region.front());
  return results;
}

}  // namespace cellfuse::lite
