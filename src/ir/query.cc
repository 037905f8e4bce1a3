#include "ir/query.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace cellfuse {
namespace {

// Its result holds nothing but elements of its first operand.
bool onlyMovesElements(Op op) {
  using enum Op;
  return isReshape(op) || op == Expand || op == Tile || op == Transpose || op == Slice ||
         op == Split || op == Gather || op == Flip;
}

std::optional<double> splatWithin(const Value* value, int depth) {
  if (!value || depth == 0) return std::nullopt;
  if (value->constant()) return value->constant()->splat();
  const Node* node = value->producer();
  if (!node) return std::nullopt;
  if (node->is(Op::ConstantOfShape)) {
    const Tensor* element = node->attrs().getTensor("value");
    return element ? element->splat() : 0.0;
  }
  if (onlyMovesElements(node->op())) return splatWithin(node->operand(0), depth - 1);
  if (node->is(Op::Cast)) {
    const std::optional<double> number = splatWithin(node->operand(0), depth - 1);
    return isNumeric(value->dtype()) && (number == 0.0 || number == 1.0) ? number : std::nullopt;
  }
  if ((node->is(Op::Mul) || node->is(Op::Div)) &&
      std::isnormal(constantScalar(node->operand(1)).value_or(0)))
    return splatWithin(node->operand(0), depth - 1) == 0.0 ? std::optional(0.0) : std::nullopt;
  if (!node->is(Op::Concat)) return std::nullopt;
  const std::optional<double> first = splatWithin(node->operand(0), depth / 2);
  const auto agrees = [&](const Value* part) { return splatWithin(part, depth / 2) == first; };
  return first && std::ranges::all_of(node->operands(), agrees) ? first : std::nullopt;
}

void collectCaptures(const Region& inner, const Region& region,
                     std::unordered_set<const Value*>& seen, Values& captures) {
  for (const Node* node = inner.front(); node; node = node->next()) {
    for (Value* operand : node->operands()) {
      if (!operand || operand->constant() || isDefinedIn(operand, region)) continue;
      if (seen.insert(operand).second) captures.push_back(operand);
    }
    for (const auto& nested : node->regions()) collectCaptures(*nested, region, seen, captures);
  }
}

}  // namespace

std::optional<Ints> constantInts(const Value* value) {
  if (!value) return std::nullopt;
  if (value->constant() && (isInteger(value->dtype()) || value->dtype() == DType::Bool))
    return value->constant()->toInts();
  const std::optional<Dims>& contents = value->contents();
  return contents && value->type().isTensor() ? Shape(*contents).constant() : std::nullopt;
}

std::optional<int64_t> constantInt(const Value* value) {
  const Dim number = scalarContents(value);
  return number.isConstant() ? std::optional(number.value()) : std::nullopt;
}

Dim scalarContents(const Value* value) {
  if (!value || !value->type().isTensor()) return {};
  const std::optional<Dims>& contents = value->contents();
  return contents && contents->size() == 1 ? contents->front() : Dim();
}

std::optional<double> constantScalar(const Value* value) {
  const Tensor* tensor = value ? value->constant() : nullptr;
  return tensor && tensor->size() == 1 ? tensor->splat() : std::nullopt;
}

std::optional<double> splatOf(const Value* value) { return splatWithin(value, 16); }

void walk(const Region& region, const std::function<void(Node&)>& visit) {
  for (Node* node : region.nodes()) {
    for (const auto& nested : node->regions())
      if (!node->isErased()) walk(*nested, visit);
    if (!node->isErased()) visit(*node);
  }
}

Values capturesOf(const Region& region) {
  std::unordered_set<const Value*> seen;
  Values captures;
  collectCaptures(region, region, seen, captures);
  return captures;
}

Values inputsOf(const Node& node) {
  Values inputs = node.operands();
  std::erase(inputs, nullptr);
  for (const auto& region : node.regions())
    for (Value* capture : capturesOf(*region)) inputs.push_back(capture);
  return inputs;
}

bool isDefinedIn(const Value* value, const Region& region) {
  const Region* current = value ? value->region() : nullptr;
  while (current && current != &region)
    current = current->owner() ? current->owner()->parent() : nullptr;
  return current != nullptr;
}

Node* ancestorIn(const Node& node, const Region& region) {
  auto* current = const_cast<Node*>(&node);
  while (current && current->parent() != &region)
    current = current->parent() ? current->parent()->owner() : nullptr;
  return current;
}

bool dominates(const Value* value, const Node& user) {
  if (!value) return false;
  if (value->constant()) return true;
  const Node* ancestor = value->region() ? ancestorIn(user, *value->region()) : nullptr;
  return ancestor && (value->isArgument() || value->producer()->isBefore(*ancestor));
}

bool isDeterministic(const Node& node) {
  switch (node.op()) {
    case Op::Bernoulli:
    case Op::Foreign:
    case Op::Multinomial:
    case Op::RandomNormal:
    case Op::RandomNormalLike:
    case Op::RandomUniform:
    case Op::RandomUniformLike:
      return false;
    case Op::Dropout:
      return !node.operand(2) || constantInt(node.operand(2)) == 0;
    default:
      break;
  }
  for (const auto& region : node.regions())
    for (const Node* inner = region->front(); inner; inner = inner->next())
      if (!isDeterministic(*inner)) return false;
  return true;
}

Dependence::Dependence(const Region& region, const Values& sources)
    : influenced_(sources.begin(), sources.end()) {
  for (Values pending = sources; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses()) {
      const Node* user = ancestorIn(*use.user, region);
      if (!user) continue;
      for (Value* result : user->results())
        if (influenced_.insert(result).second) pending.push_back(result);
    }
  }
}

std::vector<Node*> nodesBehind(const Values& values, const Region& region,
                               const std::function<bool(const Value*)>& isGiven) {
  std::vector<Node*> nodes;
  std::unordered_set<const Node*> seen;
  for (Values pending = values; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    Node* node = value ? value->producer() : nullptr;
    if (!node || node->parent() != &region || (isGiven && isGiven(value))) continue;
    if (!seen.insert(node).second) continue;
    nodes.push_back(node);
    for (Value* input : inputsOf(*node)) pending.push_back(input);
  }
  std::ranges::sort(nodes, [](const Node* a, const Node* b) { return a->isBefore(*b); });
  return nodes;
}

Value* beforeReshapes(Value* value) {
  while (value && value->producer() && isReshape(value->producer()->op()))
    value = value->producer()->operand(0);
  return value;
}

std::optional<Ints> constantAxes(const Value* axes, int rank) {
  std::optional<Ints> list = constantInts(axes);
  if (!list || rank < 0) return std::nullopt;
  std::vector<bool> seen(rank);
  for (int64_t& axis : *list) {
    const std::optional<int> index = normalizeAxis(axis, rank);
    if (!index || seen[*index]) return std::nullopt;
    seen[*index] = true;
    axis = *index;
  }
  return list;
}

std::optional<int> axisOf(const Node& node, int64_t otherwise) {
  if (!node.operand(0)) return std::nullopt;
  return normalizeAxis(node.attrs().getInt("axis", otherwise), node.operand(0)->rank());
}

Ints permutationOf(const Node& transpose) {
  Ints perm = transpose.attrs().getInts("perm");
  const int rank = transpose.operand(0)->rank();
  Ints axes(rank >= 0 ? rank : perm.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (perm.empty()) return axes;
  return std::ranges::is_permutation(perm, axes) ? perm : Ints();
}

bool splitsIntoSlices(const Node& split) {
  const Value* size = split.operand(1);
  return !size || (size->rank() == 0 && constantInt(size) == 1);
}

bool isZeroOrOne(const Value* value) {
  while (value && value->dtype() != DType::Bool) {
    const Node* node = value->producer();
    value =
        node && (node->is(Op::Cast) || onlyMovesElements(node->op())) ? node->operand(0) : nullptr;
  }
  return value != nullptr;
}

bool haveSameShape(const Value* a, const Value* b) {
  return a && b && a->type().isTensor() && b->type().isTensor() && a->shape().sameAs(b->shape());
}

Node* enclosingLoop(const Node& node) {
  Node* owner = node.parent()->owner();
  return !owner || owner->is(Op::Loop) || owner->is(Op::Scan) ? owner : enclosingLoop(*owner);
}

Location locationOf(const Value* value) {
  if (!value) return {};
  return value->producer() ? value->producer()->loc() : value->name;
}

}  // namespace cellfuse
