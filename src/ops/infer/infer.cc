#include "ops/infer/infer.h"

#include <algorithm>
#include <charconv>

#include "ir/walk.h"
#include "ops/definition.h"
#include "ops/infer/rules.h"
#include "ops/query.h"
#include "support/limits.h"

namespace cellfuse {
namespace shapes {
namespace {

Dims common(const Dims& a, const Dims& b) {
  Dims shared(a.size());
  for (size_t i = 0; i < a.size(); ++i)
    if (a[i] == b[i]) shared[i] = a[i];
  return shared;
}

Types leafTypes(const Node& node) {
  const auto own = ops::definitionOf(node.op()).types;
  const bool hasOperands = node.operand(0) || node.is(Op::SequenceEmpty);
  std::optional<Types> types = own && hasOperands ? own(node) : std::nullopt;
  if (!types) types = schemaTypes(node);
  types->resize(node.resultCount());
  return *types;
}

}  // namespace

Type join(const Type& a, const Type& b) {
  if (a.kind != b.kind) return Type::opaque();
  if (a.isBlank != b.isBlank) return a.isBlank ? b : a;
  Type joined{a.dtype != DType::Unknown ? a.dtype : b.dtype, {}, a.kind, a.isBlank};
  if (a.shape.hasRank() && a.shape.rank() == b.shape.rank())
    joined.shape = common(a.shape.dims(), b.shape.dims());
  return joined;
}

Facts join(const Facts& a, const Facts& b) {
  Facts joined{join(a.type, b.type)};
  if (a.contents && b.contents && a.contents->size() == b.contents->size() &&
      (!joined.type.isTensor() || joined.type.shape.constant()))
    joined.contents = common(*a.contents, *b.contents);
  return joined;
}

bool assign(Value* value, Facts facts) {
  Type& type = facts.type;
  if (type.shape.rank() > limits::kMostAxes)
    throw Refused(refuse(Reason::Limit, locationOf(value), "a tensor has more than {} axes",
                         limits::kMostAxes));
  if (type.isTensor() && type.shape.hasRank()) {
    Dims dims = type.shape.dims();
    // A size that no tensor can have is treated as unknown, so that no pass computes with it.
    int64_t room = limits::kMostElements;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const int64_t size = dims[axis].isConstant() ? dims[axis].value() : 1;
      if (!dims[axis].isKnown() || size < 0 || size > room) {
        dims[axis] = Dim::symbol(fmt::format("?{}_{}", value->id(), axis));
      } else if (size > 1) {
        room /= size;
      }
    }
    type.shape = dims;
  }
  if (canHaveContents(type)) {
    const int64_t count = type.shape.elementCount().value();
    Dims elements =
        facts.contents && std::ssize(*facts.contents) == count ? *facts.contents : Dims(count);
    for (int64_t i = 0; i < count && type.dtype != DType::Bool; ++i)
      if (!elements[i].isKnown())
        elements[i] = Dim::signedSymbol(fmt::format("?{}_at{}", value->id(), i));
    facts.contents = elements;
  } else if (type.kind != Type::Kind::Sequence) {
    facts.contents.reset();
  } else if (!facts.contents || facts.contents->size() != 1 || !facts.contents->front().isKnown()) {
    facts.contents = Dims{Dim::symbol(fmt::format("?{}_length", value->id()))};
  }
  if (facts == Facts::of(value)) return false;
  value->setType(std::move(facts.type));
  value->setContents(std::move(facts.contents));
  return true;
}

std::optional<uint32_t> ownerOf(const std::string& symbol) {
  uint32_t id = 0;
  if (!symbol.starts_with('?')) return std::nullopt;
  const auto parsed = std::from_chars(symbol.data() + 1, symbol.data() + symbol.size(), id);
  return parsed.ec == std::errc() && *parsed.ptr == '_' ? std::optional(id) : std::nullopt;
}

void inferRegion(const Region& region) {
  for (Node* node = region.front(); node; node = node->next()) inferNode(*node);
}

}  // namespace shapes

bool inferNode(Node& node) {
  using namespace shapes;
  if (node.is(Op::Yield)) return false;
  bool changed = false;
  if (node.is(Op::Foreign) || !node.regions().empty()) {
    const std::vector<Facts> facts = controlFlowFacts(node);
    for (int i = 0; i < node.resultCount(); ++i) changed |= assign(node.result(i), facts.at(i));
    return changed;
  }
  const Types types = leafTypes(node);
  for (Value* result : node.results()) {
    const Facts before = Facts::of(result);
    result->setType(types[result->index()]);
    assign(result, {result->type(), contentsOf(node, result->index())});
    changed |= before != Facts::of(result);
  }
  return changed;
}

Type typeWithoutOwnSymbols(const Value* value) {
  Type type = value->type();
  Dims dims = type.shape.dims();
  for (Dim& size : dims)
    if (shapes::ownerOf(size.symbolName().value_or("")) == value->id()) size = {};
  if (type.shape.hasRank()) type.shape = dims;
  return type;
}

bool isMadeOfSizes(const Dim& number) {
  const auto isElement = [](const std::string& name) {
    return shapes::ownerOf(name) && name.find("_at") != std::string::npos;
  };
  return number.isKnown() && std::ranges::none_of(number.symbols(), isElement);
}

void inferGraph(Graph& graph) {
  for (Value* input : graph.body().arguments()) shapes::assign(input, {input->type()});
  shapes::inferRegion(graph.body());
}

}  // namespace cellfuse
