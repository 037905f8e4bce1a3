#include "targets/onnx/spelling.h"

#include <algorithm>

#include "formats/onnx/passthrough.h"
#include "formats/onnx/schema.h"
#include "ir/indexing.h"
#include "ir/walk.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "ops/views.h"
#include "targets/onnx/kernels.h"

namespace cellfuse::onnx_writer {
namespace {

using namespace onnx_format;
using Obstacle = std::optional<std::string>;

Obstacle moveAxesToAttribute(Spelling& spelling) {
  if (spelling.operands.size() < 2) return std::nullopt;
  const auto axes = constantInts(spelling.operands[1]);
  if (!axes) return "takes only constant axes";
  spelling.operands.resize(1);
  if (axes->empty()) return std::nullopt;
  spelling.attrs.set("axes", *axes);
  spelling.attrs.erase("noop_with_empty_axes");
  return std::nullopt;
}

Obstacle downgradeDft(Spelling& spelling) {
  const Value* x = spelling.operands[0];
  const auto axis =
      spelling.operands.size() > 2 ? constantInt(spelling.operands[2]) : std::optional<int64_t>(-2);
  if (!axis) return "takes only a constant axis";
  spelling.operands.resize(std::min<size_t>(spelling.operands.size(), 2));
  spelling.attrs.set("axis", *axis < 0 && x->rank() > 0 ? *axis + x->rank() : *axis);
  return std::nullopt;
}

Obstacle downgradePad(Graph& graph, Spelling& spelling) {
  constexpr size_t kAxes = 3;
  if (spelling.operands.size() <= kAxes) return std::nullopt;
  const int rank = spelling.operands[0]->rank();
  const auto axes = constantAxes(spelling.operands[kAxes], rank);
  const auto listed = constantInts(spelling.operands[1]);
  if (!axes || !listed || listed->size() != 2 * axes->size()) return "takes no axes";
  Ints pads(2 * static_cast<size_t>(rank));
  for (size_t i = 0; i < axes->size(); ++i) {
    pads[(*axes)[i]] = (*listed)[i];
    pads[(*axes)[i] + rank] = (*listed)[i + axes->size()];
  }
  spelling.operands[1] = graph.constant(Tensor::ofInts(pads));
  spelling.operands.resize(kAxes);
  return std::nullopt;
}

/// The changes between opsets that the schemas do not show.
Obstacle downgrade(const Node& node, int64_t opset, Spelling& spelling) {
  Attributes& attrs = spelling.attrs;
  const auto lacks = [&](const char* name, std::string_view value, int64_t since) -> Obstacle {
    if (opset >= since || attrs.getString(name) != value) return std::nullopt;
    return fmt::format("has no {} {}", name, value);
  };
  if (isReduction(node.op()) && opset < axesAreOperandSince(node.op()))
    return moveAxesToAttribute(spelling);
  switch (node.op()) {
    case Op::Split:
      if (opset >= 18 && !node.operand(1)) attrs.set("num_outputs", node.resultCount());
      break;
    case Op::Reshape:
      if (const auto shape = constantInts(node.operand(1)); shape && !contains(*shape, 0))
        attrs.erase("allowzero");
      break;
    case Op::AveragePool:
    case Op::LpPool:
      if (std::ranges::all_of(op::Sliding(node).dilations(), [](int64_t d) { return d == 1; }))
        attrs.erase("dilations");
      break;
    case Op::DFT:
      return opset < 20 ? downgradeDft(spelling) : std::nullopt;
    case Op::Pad:
      if (auto obstacle = lacks("mode", "wrap", 19)) return obstacle;
      return opset < 18 ? downgradePad(node.graph(), spelling) : std::nullopt;
    case Op::Resize:
      return lacks("coordinate_transformation_mode", "half_pixel_symmetric", 19);
    case Op::ScatterElements:
    case Op::ScatterND:
      if (auto obstacle = lacks("reduction", "mean", 29)) return obstacle;
      if (auto obstacle = lacks("reduction", "max", 18)) return obstacle;
      return lacks("reduction", "min", 18);
    case Op::RoiAlign:
      if (opset >= 16) break;
      if (attrs.getString("coordinate_transformation_mode") != "output_half_pixel")
        return "has no half-pixel offset";
      attrs.erase("coordinate_transformation_mode");
      break;
    case Op::GridSample:
      if (opset >= 20) break;
      if (node.operand(0)->rank() > 4 || node.operand(0)->rank() == 3) return "takes only images";
      if (const std::string mode = attrs.getString("mode", "linear"); mode != "nearest")
        attrs.set("mode", "bi" + mode);
      break;
    case Op::HammingWindow:
      if (opset >= kHammingAttributesSince) break;
      if (op::CosineWindow(node).coefficients() !=
          std::array<double, 3>{kOldHammingAlpha, kOldHammingBeta})
        return "has other coefficients";
      attrs.erase("alpha");
      attrs.erase("beta");
      break;
    case Op::Mod:
      if (opset < 28 && isFloat(node.operand(0)->dtype()) && !op::Mod(node).hasSignOfDividend())
        return "needs fmod = 1 for floats";
      break;
    default:
      break;
  }
  return std::nullopt;
}

/// Drops the attributes that say nothing. One that the opset lacks must be among them.
Obstacle dropDefaults(const Node& node, const Schema& schema, Attributes& attrs) {
  const Schema& newest = *schemaOf(nameOf(node.op()), newestOpset());
  Attributes kept;
  for (const auto& [name, value] : attrs) {
    const Schema::Setting* setting = schema.attribute(name);
    const Schema::Setting* meaning = setting ? setting : newest.attribute(name);
    // Runtimes disagree about the defaults of activations.
    const bool isCoefficient = isElementwise(node.op()) && (name == "alpha" || name == "beta");
    if (meaning && meaning->otherwise == value && !isCoefficient) continue;
    if (!setting) return fmt::format("has no attribute {}", name);
    kept.set(name, value);
  }
  attrs = std::move(kept);
  return std::nullopt;
}

Obstacle spellResults(const Node& node, const Schema& schema, Spelling& spelling) {
  // There, the number of results must agree with the mode.
  const bool keepsAll = node.is(Op::BatchNormalization);
  for (const Value* result : node.results()) {
    const Schema::Parameter* parameter = schema.result(result->index());
    const bool omitted = !result->isUsed() && !keepsAll && (!parameter || parameter->optional);
    spelling.omitted.push_back(omitted);
    if (omitted) continue;
    if (!parameter) return "has fewer outputs";
    if (!parameter->allows(result->type()))
      return fmt::format("cannot give {}", Type{result->dtype(), {}, result->type().kind}.str());
  }
  return std::nullopt;
}

Obstacle spellInto(const Node& node, int64_t opset, Spelling& spelling) {
  const Schema* schema = schemaOf(nameOf(node.op()), opset);
  if (!schema || schema->deprecated) return "does not exist";
  const auto trim = [&operands = spelling.operands, schema] {
    while (std::ssize(operands) > schema->leastOperands && !operands.back()) operands.pop_back();
  };
  trim();
  if (auto obstacle = downgrade(node, opset, spelling)) return obstacle;
  trim();
  if (auto obstacle = schema->misfitOf(spelling.operands)) return obstacle;
  if (auto obstacle = dropDefaults(node, *schema, spelling.attrs)) return obstacle;
  return spellResults(node, *schema, spelling);
}

Spelling spellForeign(const Node& node) {
  Spelling spelling{node.operands(), node.attrs()};
  const Ints omitted = spelling.attrs.getInts(kOmittedResults);
  spelling.attrs.erase(kOmittedResults);
  for (int i = 0; i < node.resultCount(); ++i) spelling.omitted.push_back(contains(omitted, i));
  return spelling;
}

// A result that no node of its region makes for it alone is written with an Identity.
Status canCopyResults(const Region& region, int64_t opset) {
  const Values& results = region.results();
  for (const Value* result : results) {
    const Type::Kind kind = result->type().kind;
    const int64_t first = kind == Type::Kind::Sequence ? 14 : 16;
    const bool isOwn = result->producer() && result->region() == &region &&
                       std::ranges::count(results, result) == 1;
    if (kind != Type::Kind::Tensor && kind != Type::Kind::Opaque && !isOwn && opset < first)
      return refuse(Reason::Opset, locationOf(result), "in opset {}, Identity cannot hand on {}",
                    opset, result->type().str());
  }
  return ok();
}

Status canSay(const Graph& graph, int64_t opset) {
  Status status = canCopyResults(graph.body(), opset);
  walk(graph.body(), [&](const Node& node) {
    for (const auto& region : node.regions())
      if (status) status = canCopyResults(*region, opset);
    if (!status) return;
    if (const auto spelling = spell(node, opset); !spelling) status = spelling.error();
    if (status) status = checkKernel(node, opset);
  });
  return status;
}

}  // namespace

Result<Spelling> spell(const Node& node, int64_t opset) {
  if (node.is(Op::Foreign)) return spellForeign(node);
  if (!isOnnx(node.op()))
    return refuse(Reason::Internal, node.loc(), "{} was left for the ONNX writer", node.opName());
  Spelling spelling{node.operands(), node.attrs()};
  if (const Obstacle obstacle = spellInto(node, opset, spelling))
    return refuse(Reason::Opset, node.loc(), "in opset {}, {} {}", opset, node.opName(), *obstacle);
  return spelling;
}

Result<int64_t> chooseOpset(const Graph& graph, int64_t preferred, int64_t newest,
                            bool isDemanded) {
  const Status atFirst = canSay(graph, preferred);
  if (atFirst) return preferred;
  Refusal refusal = atFirst.error();
  if (refusal.reason != Reason::Opset) return refusal;
  // The runtime has no kernel for the newest form of some operators, so older opsets may help too.
  const int64_t last = std::min(newest, newestRuntimeOpset());
  Ints others;
  for (int64_t opset = preferred + 1; opset <= last; ++opset) others.push_back(opset);
  for (int64_t opset = preferred - 1; opset >= kOldestWrittenOpset; --opset)
    others.push_back(opset);
  for (int64_t opset = std::max(preferred, last) + 1; opset <= newest; ++opset)
    others.push_back(opset);
  for (const int64_t opset : others) {
    const Status status = canSay(graph, opset);
    if (status && !isDemanded) return opset;
    if (status) return std::move(refusal).advise(fmt::format("--opset {} can express it", opset));
    if (opset == last) refusal = status.error();
  }
  refusal.reason = Reason::UnsupportedFeature;
  return std::move(refusal).note("no opset can express the model in a form that ONNX Runtime runs");
}

}  // namespace cellfuse::onnx_writer
