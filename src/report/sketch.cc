#include "report/sketch.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/size_names.h"
#include "ir/walk.h"
#include "ops/traits.h"

namespace cellfuse::report {
namespace {

using Item = Sketch::Item;
using Mark = Sketch::Mark;

bool isFusedOperator(const Node& node) {
  return isCell(node.op()) || isOnnxCell(node.op()) ||
         (node.foreign() && node.foreign()->name == "DynamicQuantizeLSTM");
}

bool isLoop(const Node& node) { return node.is(Op::Loop) || node.is(Op::Scan); }

int interestOf(const Node& node) {
  if (isProduct(node.op()) || isFusedOperator(node) || isLoop(node)) return 2;
  if (isReshape(node.op()) || nameOf(node.op()).starts_with("cf.")) return 0;
  switch (node.op()) {
    case Op::Conv:
    case Op::ConvTranspose:
    case Op::MatMulInteger:
    case Op::Softmax:
    case Op::LogSoftmax:
    case Op::Foreign:
      return 2;
    case Op::Gather:  // An embedding, or a mere index.
      return node.operand(0) && node.operand(0)->constant() ? 2 : 0;
    case Op::Transpose:
    case Op::Cast:
    case Op::Slice:
    case Op::Split:
    case Op::Concat:
    case Op::Expand:
      return 0;
    default:
      return 1;
  }
}

std::string labelOf(const Node& node) {
  if (node.foreign()) return node.foreign()->name;
  std::string_view name = nameOf(node.op());
  if (name.starts_with("cf.")) name.remove_prefix(3);
  return std::string(name);
}

uint64_t matrixOf(const Node& node) {
  for (int i = 0; i < 2 && isProduct(node.op()); ++i)
    if (const Value* operand = node.operand(i);
        operand && operand->constant() && operand->rank() >= 2)
      return uint64_t{operand->id()} + 1;
  return 0;
}

// A size without a name of the user's has one of ours, which would mean nothing to them. A long
// name would crowd out the numbers.
std::string typeOf(const Value& value) {
  constexpr size_t kLongestSymbol = 8;
  if (!value.type().isTensor()) return value.type().kind == Type::Kind::Sequence ? "sequence" : "";
  if (!value.shape().hasRank()) return {};
  std::string sizes;
  for (const Dim& dim : value.shape().dims()) {
    const auto symbol = publicNameOf(dim);
    if (!sizes.empty()) sizes += ',';
    if (dim.isConstant()) {
      sizes += std::to_string(dim.value());
    } else {
      sizes += symbol && symbol->size() <= kLongestSymbol ? *symbol : "?";
    }
  }
  return fmt::format("{}[{}]", value.dtype() == DType::Unknown ? "" : nameOf(value.dtype()), sizes);
}

using Names = std::unordered_set<std::string_view>;

// Names may repeat from region to region, but the owner's is that of what a reader added for it.
Names namesAround(const Region& region) {
  return region.owner() ? Names{region.owner()->loc()} : Names();
}

class Sketcher {
 public:
  explicit Sketcher(Side side) : side_(side) {}

  Sketch sketch(const Graph& graph) && {
    const Region& body = graph.body();
    for (const Value* input : body.arguments()) {
      itemOf_[input] = sketch_.items.size();
      sketch_.items.push_back(
          {Item::Role::Input, graph.inputs[input->index()].name, typeOf(*input)});
    }
    addItems(body);
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      Value* output = body.results()[i];
      sketch_.items.push_back({.role = Item::Role::Output,
                               .name = graph.outputs[i].name,
                               .label = typeOf(*output),
                               .inputs = itemsOf({output})});
    }
    return std::move(sketch_);
  }

 private:
  std::vector<size_t> itemsOf(const Values& values) const {
    std::vector<size_t> items;
    for (const Value* value : values)
      if (const auto found = itemOf_.find(value); found != itemOf_.end())
        items.push_back(found->second);
    return items;
  }

  void addItems(const Region& region) {
    Names seen = namesAround(region);
    for (const Node* node : region.nodes()) {
      Values inputs = node->is(Op::If) ? node->operands() : inputsOf(*node);
      for (size_t i = 0; i < node->regions().size() && node->is(Op::If); ++i) {
        addItems(*node->regions()[i]);
        std::ranges::copy(node->regions()[i]->results(), std::back_inserter(inputs));
      }
      for (const Value* result : node->results()) itemOf_[result] = sketch_.items.size();
      const bool isSize = node->is(Op::Shape) || node->is(Op::Size);
      sketch_.items.push_back({.role = isSize ? Item::Role::Size : Item::Role::Node,
                               .name = node->loc(),
                               .label = labelOf(*node),
                               .interest = interestOf(*node),
                               .inputs = itemsOf(inputs)});
      addMarks(*node, !node->is(Op::If), seen);
    }
  }

  // Returns whether the node, or one in it, has weights.
  bool addMarks(const Node& node, bool isWithRegions, Names& seen) {
    const size_t position = sketch_.marks.size();
    sketch_.marks.push_back(
        {Mark::Kind::Other, node.loc(), sketch_.items.size() - 1, matrixOf(node)});
    if (side_ == Side::Result || seen.insert(node.loc()).second) ++sketch_.items.back().nodes;
    bool hasWeights = interestOf(node) == 2 && !isLoop(node);
    for (size_t i = 0; i < node.regions().size() && isWithRegions; ++i) {
      Names inside = namesAround(*node.regions()[i]);
      for (const Node* inner : node.regions()[i]->nodes())
        hasWeights |= addMarks(*inner, true, inside);
    }
    if (isFusedOperator(node)) sketch_.marks[position].kind = Mark::Kind::Cell;
    if (isLoop(node))
      sketch_.marks[position].kind = hasWeights ? Mark::Kind::LoopWithWeights : Mark::Kind::Loop;
    return hasWeights;
  }

  Side side_;
  Sketch sketch_;
  std::unordered_map<const Value*, size_t> itemOf_;
};

}  // namespace

Sketch sketchOf(const Graph& graph, Side side) { return Sketcher(side).sketch(graph); }

}  // namespace cellfuse::report
