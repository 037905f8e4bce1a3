#include "write/onnx/check.h"

#include <onnx/checker.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>

#include "formats/onnx/types.h"
#include "write/onnx/branches.h"

namespace cellfuse::onnx_writer {
namespace {

using namespace onnx_format;

bool isComplete(const onnx::ValueInfoProto& info) {
  if (info.type().value_case() == onnx::TypeProto::VALUE_NOT_SET) return false;
  return !info.type().has_tensor_type() || info.type().tensor_type().has_shape();
}

/// The checker wants a dtype and a rank for each output: ONNX's inference may know them, or else
/// the source has declared them.
Status completeOutputs(onnx::ModelProto& model, const Graph& graph) {
  if (std::ranges::all_of(model.graph().output(), isComplete)) return ok();
  onnx::ModelProto inferred = model;
  onnx::shape_inference::InferShapes(inferred);
  for (int i = 0; i < model.graph().output_size(); ++i) {
    onnx::ValueInfoProto& output = *model.mutable_graph()->mutable_output(i);
    if (isComplete(output)) continue;
    Type type = typeFromOnnx(inferred.graph().output(i).type());
    const Type& declared = graph.outputs[i].declared;
    if (type.dtype == DType::Unknown) type = declared;
    const int rank = type.shape.hasRank() ? type.shape.rank() : declared.shape.rank();
    if (rank >= 0) type.shape = Shape::ofRank(rank);
    *output.mutable_type() = typeToOnnx(type);
    if (!isComplete(output))
      return refuse(Reason::UnknownRank, output.name(),
                    "ONNX needs the type and rank of this output, and they cannot be inferred")
          .note("fixing the sizes of the inputs with --shape may settle them");
  }
  return ok();
}

/// A location that starts with '#' tells the checker that the data is in memory.
void markWeightsAsInMemory(ExportedModel& exported, bool inMemory) {
  for (size_t i = 0; i < exported.weights.size(); ++i) {
    onnx::TensorProto& tensor = exported.initializerOf(i);
    tensor.clear_external_data();
    tensor.clear_data_location();
    if (!inMemory) continue;
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    auto* entry = tensor.add_external_data();
    entry->set_key("location");
    entry->set_value("#weights");
  }
}

Refusal rejected(std::string_view finding) {
  Refusal refusal = refuse(Reason::MalformedModel, {}, "the result does not pass ONNX's checker");
  // Later lines mostly follow from the first.
  refusal.notes.emplace_back(finding.substr(0, finding.find('\n')));
  return std::move(refusal).note(
      "either the model's sizes and types contradict each other, or this is a bug in cellfuse");
}

}  // namespace

Status completeAndCheck(ExportedModel& exported, const Graph& graph) {
  markWeightsAsInMemory(exported, true);
  try {
    CF_TRY(completeOutputs(exported.model, graph));
    onnx::checker::check_model(exported.model, /*full_check=*/true);
  } catch (const std::runtime_error& error) {
    CF_TRY(checkBranches(graph));
    return rejected(error.what());
  }
  markWeightsAsInMemory(exported, false);
  return ok();
}

}  // namespace cellfuse::onnx_writer
