#include "convert/describe.h"

#include "ir/kept_state.h"
#include "ir/size_names.h"
#include "ir/stream_mark.h"
#include "report/stream.h"
#include "stream/kept.h"

namespace cellfuse {
namespace {

std::vector<Size> sizesOf(const Shape& shape) {
  std::vector<Size> sizes;
  for (const Dim& dim : shape.dims()) {
    const auto name = publicNameOf(dim);
    sizes.push_back(dim.isConstant() ? Size(dim.value()) : name ? Size(*name) : Size());
  }
  return sizes;
}

std::vector<TensorInfo> describe(const std::vector<Port>& ports, std::span<const Type> types) {
  // In the order of Type::Kind.
  static constexpr const char* kKinds[] = {"tensor", "sequence", "optional-tensor",
                                           "optional-sequence", "other"};
  std::vector<TensorInfo> infos;
  for (size_t i = 0; i < ownPortCount(ports); ++i) {
    const Type& type = types[i];
    TensorInfo& info = infos.emplace_back();
    info.name = ports[i].name;
    info.kind = kKinds[static_cast<size_t>(type.kind)];
    info.hasDefault = ports[i].defaultValue.has_value();
    if (type.dtype != DType::Unknown) info.dtype = nameOf(type.dtype);
    if (type.shape.hasRank()) info.shape = sizesOf(type.shape);
  }
  return infos;
}

}  // namespace

std::vector<Type> withoutInt64(std::vector<Type> interface) {
  for (Type& type : interface)
    if (type.dtype == DType::I64) type.dtype = DType::I32;
  return interface;
}

Status reportStates(Graph& graph, const std::vector<Type>& interface, bool asPorts,
                    Report& report) {
  const std::vector<KeptState> states = keptStatesOf(graph);
  size_t output = ownPortCount(graph.outputs);
  if (asPorts) CF_TRY(exposeKeptStates(graph));
  for (const KeptState& state : states)
    report.states.push_back({.layer = state.keeper.name,
                             .input = asPorts ? graph.inputs[state.before->index()].name : "",
                             .output = asPorts ? graph.outputs[output++].name : "",
                             .dtype = std::string(nameOf(state.before->dtype())),
                             .shape = sizesOf(interface[state.before->index()].shape),
                             .mayBeUnintended = state.keeper.isVariableTensor});
  return ok();
}

void reportInterface(const Graph& graph, const std::vector<Type>& interface, Report& report) {
  report.inputs = describe(graph.inputs, interface);
  report.outputs = describe(graph.outputs, std::span(interface).subspan(graph.inputs.size()));
}

void reportStream(Graph& graph, const StreamLayout& layout, Report& report) {
  if (layout.inputs.empty()) return;
  StreamInfo& stream = report.stream.emplace(StreamInfo{layout.chunk, layout.unusedSteps});
  for (const auto& [input, axis] : layout.inputs)
    stream.inputs.push_back({graph.inputs[input].name, axis});
  for (const auto& [place, rate, delay] : layout.outputs) {
    const Place where = place.value_or(Place());
    const std::vector<Size> merged = sizesOf(unpinned(Shape(Dims{where.outer, where.inner})));
    stream.outputs.push_back({graph.outputs[stream.outputs.size()].name,
                              place ? std::optional<int64_t>(place->axis) : std::nullopt, rate,
                              delay, merged[0], merged[1]});
  }
  graph.metadata.emplace_back(kStreamLayoutKey, report::streamMetadataOf(report));
}

}  // namespace cellfuse
