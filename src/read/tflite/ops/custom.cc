// Flex operators, which are TensorFlow's, and the operators on lists that TFLite has of its own.

#include <flatbuffers/flexbuffers.h>

#include <algorithm>

#include "read/common/tensorflow/ops/lowering.h"
#include "read/tflite/ops/lowering.h"

namespace cellfuse::lite {
namespace {

constexpr std::string_view kFlex = "Flex";

constexpr std::string_view kListOperators[] = {
    "TensorListFromTensor", "TensorListGetItem", "TensorListLength",  "TensorListPopBack",
    "TensorListPushBack",   "TensorListReserve", "TensorListSetItem", "TensorListStack"};

// The options are a FlexBuffer: the operator's name, then its serialised node.
Values lowerFlex(Call& call) {
  const std::vector<uint8_t> aligned(call.op.customOptions.begin(), call.op.customOptions.end());
  if (!flexbuffers::VerifyBuffer(aligned.data(), aligned.size()))
    call.malformed("its options are damaged");
  const flexbuffers::String bytes = flexbuffers::GetRoot(aligned).AsVector()[1].AsString();
  const auto def = tf::OwnedNodeDef::parse({bytes.c_str(), bytes.size()});
  if (!def || def->view().op() != call.op.customCode.substr(kFlex.size()))
    call.malformed("its options do not hold such a node");
  tf::requireKnownAttributes(def->view(), call.b.loc());
  return call.tensorFlow(def->view(), call.inputs);
}

Values lowerListOperator(Call& call) {
  DType dtype = call.input(0) ? call.input(0)->dtype() : DType::Unknown;
  if (call.op.customCode == "TensorListReserve") {
    if (call.op.customOptions.empty()) call.malformed("it names no element type");
    dtype = tflite::dtypeOf(static_cast<TensorType>(call.op.customOptions[0]));
  }
  return call.tensorFlow(call.op.customCode, call.inputs,
                         {{"element_dtype", dtype}, {"resize_if_index_out_of_bounds", true}});
}

}  // namespace

bool isKnownCustomOperator(std::string_view name) {
  if (!name.starts_with(kFlex)) return std::ranges::count(kListOperators, name) > 0;
  name.remove_prefix(kFlex.size());
  // Those lowerings count on the TensorFlow reader to put reads and writes in order.
  const bool usesVariable = name.starts_with("Assign") || name.starts_with("Resource") ||
                            name.find("Variable") != std::string_view::npos;
  return !usesVariable && tf::findLowering(name);
}

Values lowerCustomOperator(Call& call) {
  return call.op.customCode.starts_with(kFlex) ? lowerFlex(call) : lowerListOperator(call);
}

}  // namespace cellfuse::lite
