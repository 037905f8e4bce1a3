#include "targets/onnx/exporter.h"

#include <onnx/checker.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>

#include "formats/onnx/types.h"
#include "ops/infer/validate.h"

namespace cellfuse::onnx_writer {
namespace {

using namespace onnx_format;

bool isComplete(const onnx::ValueInfoProto& info) {
  if (info.type().value_case() == onnx::TypeProto::VALUE_NOT_SET) return false;
  return !info.type().has_tensor_type() || info.type().tensor_type().has_shape();
}

/// The checker wants a dtype and a rank for each output: ONNX's inference may know them, or else
/// the source has declared them.
Status complete(onnx::ModelProto& model, const onnx::ModelProto& inferred, const Graph& graph) {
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
          .advise("fixing the sizes of the inputs with --shape may settle them");
  }
  return ok();
}

/// A location that starts with '#' tells the checker that the data is in memory.
void markWeightsAsInMemory(ExportedModel& exported) {
  for (size_t i = 0; i < exported.weights.size(); ++i)
    exported.storeElsewhere(i, {{"location", "#weights"}});
}

Refusal rejected(std::string_view finding, const Graph& graph) {
  if (const Status status = validate(graph, /*withBranches=*/true); !status) return status.error();
  Refusal refusal = refuse(Reason::MalformedModel, {}, "the result does not pass ONNX's checker");
  // Later lines mostly follow from the first.
  refusal.notes.emplace_back(finding.substr(0, finding.find('\n')));
  return std::move(refusal).note(
      "either the model's sizes and types contradict each other, or this is a bug in cellfuse");
}

}  // namespace

Status completeOutputs(ExportedModel& exported, const Graph& graph) try {
  if (std::ranges::all_of(exported.model.graph().output(), isComplete)) return ok();
  ExportedModel inferred = exported;
  markWeightsAsInMemory(inferred);
  onnx::shape_inference::InferShapes(inferred.model);
  return complete(exported.model, inferred.model, graph);
} catch (const std::runtime_error& error) {
  return rejected(error.what(), graph);
}

// What check_model() does for its full check, without its copy of the model.
Status runChecker(ExportedModel& exported, const Graph& graph) try {
  markWeightsAsInMemory(exported);
  onnx::checker::check_model(exported.model);
  onnx::shape_inference::InferShapes(
      exported.model, onnx::OpSchemaRegistry::Instance(),
      onnx::ShapeInferenceOptions(/*check_type_val=*/true, /*strict_mode_val=*/1));
  return ok();
} catch (const std::runtime_error& error) {
  return rejected(error.what(), graph);
}

}  // namespace cellfuse::onnx_writer
