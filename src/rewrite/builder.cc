#include "rewrite/builder.h"

#include <algorithm>

#include "ir/cell.h"
#include "ir/indexing.h"
#include "ops/infer/infer.h"
#include "ops/interpreter.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "support/limits.h"

namespace cellfuse {
namespace {

Regions regionsOf(std::unique_ptr<Region> first, std::unique_ptr<Region> second = nullptr) {
  Regions regions;
  regions.push_back(std::move(first));
  if (second) regions.push_back(std::move(second));
  return regions;
}

// A product of constants may be an unrolled network's first step, which only the whole graph shows.
std::optional<Values> foldAtOnce(Graph& graph, Op op, const Values& operands, int resultCount,
                                 const Attributes& attrs) {
  return isProduct(op) ? std::nullopt : foldConstants(graph, op, operands, resultCount, attrs);
}

void copyFacts(const Value* from, Value* to) {
  to->setType(from->type());
  to->setContents(from->contents());
  to->name = from->name;
}

// Copies without folding or inference, which the outermost copy then does once.
Node* copyNode(const Node& node, Node& before, ValueMap& map) {
  Regions regions;
  for (const auto& source : node.regions()) {
    Region& region = *regions.emplace_back(std::make_unique<Region>(before.graph()));
    for (const Value* argument : source->arguments()) {
      Value* copy = region.addArgument({});
      copyFacts(argument, copy);
      map.set(argument, copy);
    }
    for (const Node* inner : source->nodes()) copyNode(*inner, region.terminator(), map);
    region.setResults(map(source->results()));
  }
  Node* copy = before.parent()->insert(before, node.op(), map(node.operands()), node.resultCount(),
                                       node.attrs(), std::move(regions));
  copy->setLoc(node.loc());
  copy->remark = node.remark;
  if (node.foreign()) copy->setForeign(*node.foreign());
  for (const Value* result : node.results()) {
    copyFacts(result, copy->result(result->index()));
    // Inference keeps a foreign result's type, and the copy need not have the original's sizes.
    if (node.foreign()) copy->result(result->index())->setType(typeWithoutOwnSymbols(result));
    map.set(result, copy->result(result->index()));
  }
  return copy;
}

}  // namespace

Value* ValueMap::operator()(Value* from) const {
  const auto found = map_.find(from);
  return found == map_.end() ? from : found->second;
}

Values ValueMap::operator()(const Values& from) const {
  Values to;
  for (Value* value : from) to.push_back((*this)(value));
  return to;
}

std::optional<Values> foldConstants(Graph& graph, Op op, const Values& operands, int resultCount,
                                    const Attributes& attrs) {
  // A folded result may be this much larger than its operands.
  constexpr int64_t kGrowth = 4096;
  std::vector<const Tensor*> tensors;
  int64_t elementLimit = kGrowth;
  // Repeated doubling would still reach any size.
  int64_t ceiling = Allowance::largestFold();
  for (const Value* operand : operands) {
    if (operand && !operand->constant()) return std::nullopt;
    tensors.push_back(operand ? operand->constant() : nullptr);
    if (!operand) continue;
    elementLimit += 2 * operand->constant()->size();
    ceiling = std::max(ceiling, operand->constant()->size());
  }
  if (!canFold(op)) return std::nullopt;
  const Result<Tensors> results =
      evaluate(op, attrs, tensors, resultCount, {std::min(elementLimit, ceiling)});
  if (!results) return std::nullopt;
  Values constants;
  for (const Tensor& result : *results) constants.push_back(graph.constant(result));
  return constants;
}

Builder::Builder(Region& region, Location loc)
    : position_(&region.terminator()), loc_(std::move(loc)) {}

Builder::Builder(Node& position) : position_(&position), loc_(position.loc()) {}

Value* Builder::add(Op op, const Values& operands, Attributes attrs) {
  return addMany(op, operands, 1, std::move(attrs)).front();
}

Values Builder::addMany(Op op, const Values& operands, int resultCount, Attributes attrs) {
  if (auto folded = foldAtOnce(graph(), op, operands, resultCount, attrs)) return *folded;
  return addNode(op, operands, resultCount, std::move(attrs))->results();
}

Node* Builder::addNode(Op op, const Values& operands, int resultCount, Attributes attrs,
                       Regions regions) {
  Node* node =
      region().insert(*position_, op, operands, resultCount, std::move(attrs), std::move(regions));
  node->setLoc(loc_);
  inferNode(*node);
  return node;
}

Node* Builder::addWithBody(Op op, const Values& operands, int resultCount,
                           std::unique_ptr<Region> body, Attributes attrs) {
  return addNode(op, operands, resultCount, std::move(attrs), regionsOf(std::move(body)));
}

Node* Builder::addIf(Value* condition, std::unique_ptr<Region> then,
                     std::unique_ptr<Region> otherwise) {
  const int resultCount = static_cast<int>(then->results().size());
  return addNode(Op::If, {condition}, resultCount, {},
                 regionsOf(std::move(then), std::move(otherwise)));
}

Node* Builder::addScan(const Values& states, const Values& sequences,
                       std::unique_ptr<Region> body) {
  Values operands = states;
  operands.insert(operands.end(), sequences.begin(), sequences.end());
  const int resultCount = static_cast<int>(body->results().size());
  return addWithBody(Op::Scan, operands, resultCount, std::move(body),
                     {{"num_scan_inputs", std::ssize(sequences)}});
}

Node* Builder::cell(const Cell& cell) {
  return addNode(cell.op(), cell.operands(graph()), cell.resultCount(), cell.attributes());
}

Values Builder::clone(const Node& node, ValueMap& map) {
  if (auto folded =
          foldAtOnce(graph(), node.op(), map(node.operands()), node.resultCount(), node.attrs())) {
    for (const Value* result : node.results()) map.set(result, (*folded)[result->index()]);
    return *folded;
  }
  Node* copy = copyNode(node, *position_, map);
  inferNode(*copy);
  return copy->results();
}

Values Builder::inlineRegion(const Region& source, ValueMap& map) {
  for (const Node* node : source.nodes()) clone(*node, map);
  return map(source.results());
}

Value* Builder::scalar(DType dtype, double value) const {
  return constant(Tensor::scalar(dtype, value));
}

Value* Builder::intScalar(int64_t value) const {
  return constant(Tensor::fromInts(DType::I64, {}, {value}));
}

Value* Builder::ints(const Ints& values) const { return constant(Tensor::ofInts(values)); }

Value* Builder::cast(Value* x, DType dtype) {
  return x->dtype() == dtype ? x : add(Op::Cast, {x}, {{"to", static_cast<int64_t>(dtype)}});
}

Value* Builder::transpose(Value* x, const Ints& perm) {
  return std::ranges::is_sorted(perm) ? x : add(Op::Transpose, {x}, {{"perm", perm}});
}

Value* Builder::moveAxis(Value* x, int from, int to) {
  if (from == to) return x;
  CF_ASSERT(std::min(from, to) >= 0 && std::max(from, to) < x->rank());
  return transpose(x, movingAxis(x->rank(), from, to));
}

Value* Builder::unsqueeze(Value* x, const Ints& axes) {
  return axes.empty() ? x : add(Op::Unsqueeze, {x, ints(axes)});
}

Value* Builder::squeeze(Value* x, const Ints& axes) {
  return axes.empty() ? x : add(Op::Squeeze, {x, ints(axes)});
}

Value* Builder::reshape(Value* x, const Ints& shape) {
  return x->shape().constant() == shape ? x : add(Op::Reshape, {x, ints(shape)});
}

Value* Builder::concat(const Values& parts, int64_t axis) {
  return parts.size() == 1 ? parts.front() : add(Op::Concat, parts, {{"axis", axis}});
}

Value* Builder::slice(Value* x, int64_t axis, int64_t start, int64_t end) {
  if (start == 0 && (end >= kFarIndex || x->shape()[axis].is(end))) return x;
  return add(Op::Slice, {x, ints({start}), ints({end}), ints({axis})});
}

Value* Builder::sliceBetween(Value* x, int64_t axis, Value* start, Value* end) {
  if (constantInt(start) == 0 && provenAtMost(x->shape()[axis], scalarContents(end))) return x;
  return add(Op::Slice, {x, unsqueeze(start, {0}), unsqueeze(end, {0}), ints({axis})});
}

Value* Builder::pick(Value* x, int64_t axis, int64_t index) {
  return add(Op::Gather, {x, intScalar(index)}, {{"axis", axis}});
}

Value* Builder::flip(Value* x, int axis) {
  return x->shape()[axis].is(1) ? x : add(Op::Flip, {x}, {{"axis", axis}});
}

Value* Builder::regroup(Value* x, int axis, int count, const Values& sizes) {
  Values target{ints(Ints(axis, 0))};
  target.insert(target.end(), sizes.begin(), sizes.end());
  for (int later = axis + count; later < x->rank(); ++later) target.push_back(sizeOf(x, later));
  return add(Op::Reshape, {x, shapeFrom(target)});
}

Value* Builder::mergeAxes(Value* x, int axis) {
  if (x->shape()[axis].is(1)) return squeeze(x, {axis});
  if (x->shape()[axis + 1].is(1)) return squeeze(x, {axis + 1});
  return regroup(x, axis, 2, {add(Op::Mul, {sizeOf(x, axis), sizeOf(x, axis + 1)})});
}

Value* Builder::splitAxis(Value* x, int axis, int64_t outer, int64_t inner) {
  if (inner == 1) return unsqueeze(x, {axis + 1});
  return regroup(x, axis, 1, {ints({outer, inner})});
}

Value* Builder::repeat(Value* x, Value* count) {
  return add(Op::Expand, {x, shapeFrom({count, shapeOf(x)})});
}

Value* Builder::shapeOf(Value* x) {
  const std::optional<Ints> sizes = x->shape().constant();
  return sizes ? ints(*sizes) : add(Op::Shape, {x});
}

Value* Builder::sizeOf(Value* x, int64_t axis) {
  const Dim size = x->shape()[axis];
  return size.isConstant() ? intScalar(size.value()) : pick(shapeOf(x), 0, axis);
}

Value* Builder::shapeFrom(const Values& parts) {
  Values vectors;
  for (Value* part : parts) vectors.push_back(part->rank() == 0 ? unsqueeze(part, {0}) : part);
  return vectors.empty() ? ints({}) : concat(vectors, 0);
}

Value* Builder::fill(Value* shape, DType dtype, double value) {
  return add(Op::ConstantOfShape, {shape}, {{"value", Tensor::filled(dtype, {1}, value)}});
}

Value* Builder::plus(Value* number, int64_t offset) {
  return offset == 0 ? number : add(Op::Add, {number, intScalar(offset)});
}

Value* Builder::iota(Value* count) {
  return add(Op::Range, {scalar(count->dtype(), 0), count, scalar(count->dtype(), 1)});
}

}  // namespace cellfuse
