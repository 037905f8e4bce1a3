#include "targets/lower/obstacles.h"

#include <algorithm>
#include <set>

#include "ir/kept_state.h"
#include "ops/query.h"
#include "ops/views.h"
#include "read/onnx/function_bodies.h"
#include "targets/lower/cells.h"

// An obstacle is a clause that follows "cannot express this Resize: ".

namespace cellfuse::lowering {
namespace {

struct Obstacle {
  std::string clause;
  /// It may well go once the sizes of the model's inputs are fixed.
  bool isOfSizes = false;
};

std::string spokenTypeOf(DType dtype) {
  if (dtype == DType::String) return "strings";
  if (dtype > DType::BF16)
    return fmt::format("numbers of {} bits in ONNX's type {}", bitsOf(dtype),
                       static_cast<int>(dtype));
  return std::string(nameOf(dtype));
}

Values valuesAt(const Node& node) {
  Values values = node.operands();
  std::erase(values, nullptr);
  std::ranges::copy_if(node.results(), std::back_inserter(values), &Value::isUsed);
  return values;
}

Obstacle obstacleInTypes(const Node& node) {
  for (const Value* value : valuesAt(node)) {
    if (value->type().kind == Type::Kind::Sequence)
      return {"it works on a sequence whose entries cannot be stacked into one tensor", true};
    if (!value->type().isTensor()) return {"it works on a value that is no tensor"};
    if (!isNumeric(value->dtype()) && value->dtype() != DType::Unknown)
      return {"it works on " + spokenTypeOf(value->dtype())};
  }
  return {};
}

Obstacle obstacleInRanks(const Node& node) {
  for (const Value* value : valuesAt(node)) {
    if (value->rank() >= 0) continue;
    if (value->producer() != &node) return {"the rank of an input is not known", true};
    if (node.is(Op::If)) return {"its branches give results of different or unknown ranks", true};
    if (!node.regions().empty()) return {"the rank of a state changes from step to step", true};
    return {"the rank of its result depends on the data or on open sizes", true};
  }
  return {};
}

Obstacle needsFloat32(const Node& node) {
  const DType dtype = node.operand(0) ? node.operand(0)->dtype() : node.result()->dtype();
  if (dtype == DType::F32) return {};
  return {fmt::format("it works on {}, and has a form only for f32", nameOf(dtype))};
}

Obstacle obstacleInResize(const Node& node) {
  const op::Resize resize(node);
  if (resize.antialiases()) return {"it has antialias"};
  if (!resize.stretches()) return {"it has a keep_aspect_ratio_policy"};
  if (resize.grid() == op::Grid::Other)
    return {"its coordinate_transformation_mode is " +
            node.attrs().getString("coordinate_transformation_mode")};
  return needsFloat32(node);
}

Obstacle obstacleInWindows(const Node& node) {
  const op::Sliding sliding(node);
  if (node.resultCount() > 1 && node.result(1)->isUsed()) return {"its indices are used"};
  if (sliding.weights() && !sliding.weights()->shape().constant())
    return {"the sizes of its weights are open", true};
  if (sliding.weights() && sliding.x()->rank() > 5) return {"it slides along more than 3 axes"};
  if (node.is(Op::ConvTranspose)) return {"its padding depends on an open size", true};
  if (Obstacle type = needsFloat32(node); !type.clause.empty()) return type;
  return {"its window is too long to take apart"};
}

Obstacle obstacleInScatter(const Node& node) {
  const op::Combine combine = op::Scatter(node).combine();
  if (combine != op::Combine::Overwrite && combine != op::Combine::Add)
    return {"its reduction is " + node.attrs().getString("reduction")};
  return {"the last size of its indices is open", true};
}

Obstacle obstacleInFourier(const Node& node) {
  const op::DFT transform(node);
  if (!transform.axis()) return {"its axis is computed"};
  const Dim length = transform.length() ? scalarContents(transform.length())
                                        : transform.x()->shape()[transform.axis().value_or(0)];
  if (!length.isConstant() || !transform.x()->shape()[-1].isConstant())
    return {"its length is not fixed", true};
  if (Obstacle type = needsFloat32(node); !type.clause.empty()) return type;
  return {
      fmt::format("the FFT cannot do it, and a matrix for {} points is too large", length.value())};
}

Obstacle obstacleInQuantizing(const Node& node) {
  if (op::Quantize(node).blockSize() != 0) return {"it has a block_size"};
  return {fmt::format("it takes {} to {} with a scale in {}", nameOf(node.operand(0)->dtype()),
                      nameOf(node.result()->dtype()), nameOf(node.operand(1)->dtype()))};
}

// For the operators of which some uses do convert.
Obstacle obstacleInSettings(const Node& node) {
  using enum Op;
  // clang-format off
  switch (node.op()) {
    case Resize: return obstacleInResize(node);
    case AveragePool: case Conv: case ConvTranspose: case LpPool: case MaxPool:
      return obstacleInWindows(node);
    case ChannelsLast: return {"its number of channels is open", true};
    case ScatterElements: case ScatterND: return obstacleInScatter(node);
    case GatherND: return {"the last size of its indices is open", true};
    case DFT: return obstacleInFourier(node);
    case DequantizeLinear: case QuantizeLinear: return obstacleInQuantizing(node);
    case ConvInteger: case MatMulInteger:
      return {"its sums have too many terms, or an open number of them, to be exact in f32", true};
    case GRU: case LSTM: case RNN: return {obstacleToLoop(node)};
    case BatchNormalization: return {"it is in training mode"};
    case LRN: return {"it needs 4 axes and an odd size"};
    case Gemm: return {"it scales integers"};
    case Pow: return {"it raises integers to a power in floating point"};
    case Slice: return {"its axes or steps are computed"};
    case Pad: case Unsqueeze: return {"its axes are computed"};
    case Squeeze:
      return node.operand(1) ? Obstacle{"its axes are computed"}
                             : Obstacle{"it drops all axes of size 1, and some sizes are open", true};
    case MelWeightMatrix: return {"its inputs are not constants"};
    case Bernoulli:
    case Acos: case Acosh: case Asin: case Asinh: case Atanh: case Cosh: case Dropout: case Elu:
    case Erf: case Expm1: case Log1p: case RandomNormal: case RandomNormalLike: case RandomUniform:
    case RandomUniformLike: case Reciprocal: case Sinh: case Tan: return needsFloat32(node);
    default: return {};
  }
  // clang-format on
}

Obstacle obstacleIn(const Node& node) {
  if (node.foreign()) return {"it is not one of ONNX's own operators"};
  const auto lacksRank = [](const Value* operand) { return operand && operand->rank() < 0; };
  if (node.regions().empty() && std::ranges::any_of(node.operands(), lacksRank) &&
      obstacleInTypes(node).clause.empty())
    return obstacleInRanks(node);
  for (const auto find : {obstacleInTypes, obstacleInSettings, obstacleInRanks})
    if (Obstacle found = find(node); !found.clause.empty()) return found;
  return {hasFunctionBody(node.op()) ? "ONNX's own function for it does not take these inputs"
                                     : "none of them does its work"};
}

std::string spokenNameOf(const Node& node) {
  return node.is(Op::ChannelsLast) ? std::string(nameOf(op::ChannelsLast(node).operation()))
                                   : node.opName();
}

}  // namespace

Refusal refuseNodes(const Graph& graph, const std::vector<const Node*>& unsupported,
                    std::string_view means) {
  const Node& first = *unsupported.front();
  const Obstacle obstacle = obstacleIn(first);
  Refusal refusal =
      refuse(Reason::UnsupportedOperator, first.loc(), "{} cannot express this {}: {}", means,
             spokenNameOf(first), obstacle.clause);
  std::set<std::string> seen{spokenNameOf(first)};
  const auto lacksRank = [](const Value* operand) { return operand && operand->rank() < 0; };
  for (const Node* node : unsupported)
    // A rank that an earlier node has lost is not this one's fault.
    if (std::ranges::none_of(node->operands(), lacksRank) &&
        seen.insert(spokenNameOf(*node)).second)
      refusal.notes.push_back(fmt::format("nor the {} at {}: {}", spokenNameOf(*node), node->loc(),
                                          obstacleIn(*node).clause));
  for (size_t i = 0; i < ownPortCount(graph.inputs) && obstacle.isOfSizes; ++i)
    if (!graph.body().arguments()[i]->shape().constant())
      refusal.advise(fmt::format("fixing the open sizes with --shape {}=... may settle that",
                                 graph.inputs[i].name));
  return std::move(refusal).advise(
      "write an .onnx file instead, or cut the graph with --inputs and --outputs");
}

}  // namespace cellfuse::lowering
