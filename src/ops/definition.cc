#include "ops/definition.h"
#include "ops/query.h"

namespace cellfuse {
namespace ops {

void Definitions::add(std::initializer_list<Op> ops, const Definition& definition) {
  for (const Op op : ops) byOp_[static_cast<size_t>(op)] = definition;
}

const Definition& definitionOf(Op op) {
  static const Definitions kTable = [] {
    Definitions table;
    for (const auto define :
         {defineElementwise, defineReshapes, defineLayout, defineIndexing, defineReductions,
          defineNormalization, defineProducts, defineWindows, defineImages, defineSignal,
          defineQuantization, defineRandom, defineRecurrent, defineLists})
      define(table);
    return table;
  }();
  return kTable.byOp_[static_cast<size_t>(op)];
}

std::optional<Types> likeFirstOperand(const Node& node) {
  return node.resultCount() == 1 ? std::optional(Types{node.operand(0)->type()}) : std::nullopt;
}

Shape broadcastShapes(const Shape& a, const Shape& b) {
  if (!a.hasRank() || !b.hasRank()) return {};
  if (a.rank() < b.rank()) return broadcastShapes(b, a);
  Dims dims = a.dims();
  for (int back = 1; back <= b.rank(); ++back)
    dims[a.rank() - back] = broadcast(a[-back], b[-back]);
  return dims;
}

Shape listed(const Value* vector) {
  if (!vector || !vector->type().isTensor()) return {};
  if (vector->contents()) return *vector->contents();
  const std::optional<Ints> numbers = constantInts(vector);
  return numbers ? Shape::of(*numbers) : Shape();
}

AxisPath allBut(const AxisQuery& query, const std::optional<Ints>& axes, bool keepsThem) {
  if (query.operand != 0 || !axes) return {};
  if (keepsThem) return AxisPath::carriedIf(!contains(*axes, query.axis), query.axis);
  if (contains(*axes, query.axis)) return {};
  const auto isInFront = [&](int64_t other) { return other < query.axis; };
  return AxisPath::carried(query.axis - std::ranges::count_if(*axes, isInFront));
}

AxisPath allButNamedAxis(const AxisQuery& query) {
  const std::optional<int> axis = axisOf(query.node);
  return axis ? allBut(query, Ints{*axis}) : AxisPath();
}

AxisPath onlyBatchAxis(const AxisQuery& query) {
  return query.operand == 0 ? AxisPath::carriedIf(query.axis == 0, query.axis) : AxisPath();
}

AxisPath afterInserting(const AxisQuery& query, std::optional<Ints> added) {
  if (query.operand != 0 || !added) return {};
  std::ranges::sort(*added);
  int axis = query.axis;
  for (const int64_t other : *added)
    if (other <= axis) ++axis;
  return AxisPath::carried(axis);
}

}  // namespace ops

bool has(Op op, Trait trait) { return (ops::definitionOf(op).traits & trait) != 0; }

const AxisNaming& axisNamingOf(Op op) { return ops::definitionOf(op).naming; }

}  // namespace cellfuse
