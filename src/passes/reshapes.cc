#include <algorithm>
#include <numeric>

#include "ir/dim_rounding.h"
#include "ir/indexing.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "passes/rules.h"
#include "rewrite/pattern.h"

namespace cellfuse::passes {
namespace {

// The axes of `longer` whose removal leaves `shorter`, if they are all 1.
std::optional<Ints> extraUnitAxes(const Shape& longer, const Shape& shorter) {
  if (!longer.hasRank() || !shorter.hasRank()) return std::nullopt;
  Ints extra;
  int matched = 0;
  for (int axis = 0; axis < longer.rank(); ++axis) {
    if (matched < shorter.rank() && longer[axis].sameAs(shorter[matched])) {
      ++matched;
    } else if (longer[axis].is(1)) {
      extra.push_back(axis);
    } else {
      return std::nullopt;
    }
  }
  return matched == shorter.rank() ? std::optional(extra) : std::nullopt;
}

// A chain of reshapes that only adds or only drops unit axes becomes one Unsqueeze or Squeeze.
Result<Patch> shortenReshapes(Node& root) {
  Values sources;
  for (Value* x = root.result(); x->producer() && isReshape(x->producer()->op());)
    sources.push_back(x = x->producer()->operand(0));
  const Shape& target = root.result()->shape();
  for (auto x = sources.rbegin(); x != sources.rend(); ++x) {
    const std::optional<Ints> added = extraUnitAxes(target, (*x)->shape());
    const std::optional<Ints> dropped = extraUnitAxes((*x)->shape(), target);
    const bool isPlainAlready = *x == root.operand(0) && !(added && added->empty()) &&
                                (root.is(Op::Squeeze) || root.is(Op::Unsqueeze));
    if ((!added && !dropped) || isPlainAlready) continue;
    Patch patch(root);
    patch.replace(root.result(), added ? patch.unsqueeze(*x, *added) : patch.squeeze(*x, *dropped));
    return patch;
  }
  return noMatch();
}

// Inference reads the rest of [B,T,F] as (B * T) / K, and would forget that it is B * (T / K).
bool roundsMoreAsRest(const Dim& size, const Dim& rest) {
  return std::ranges::any_of(size.symbols(), [&](const std::string& symbol) {
    return roundingOf(size, symbol) == 1 && roundingOf(rest, symbol) > 1;
  });
}

// A constant target that turns `source` into `target`: 0 copies a size, and -1 takes the rest.
std::optional<Ints> constantTarget(const Shape& source, const Shape& target) {
  Ints sizes;
  for (int axis = 0; axis < target.rank(); ++axis) {
    const Dim size = target[axis];
    if (size.is(0)) return std::nullopt;
    sizes.push_back(size.isConstant() ? size.value() : size.sameAs(source[axis]) ? 0 : -1);
  }
  // The rest is ambiguous if a copied size turns out to be 0.
  const auto open = std::ranges::count(sizes, -1);
  if (!target.hasRank() || open > 1 || (open == 1 && std::ranges::count(sizes, 0) > 0))
    return std::nullopt;
  if (open == 0) return sizes;
  const Dim size = target[static_cast<int>(positionIn(sizes, -1))];
  const Dim others = std::accumulate(sizes.begin(), sizes.end(), Dim(-1), std::multiplies<Dim>());
  const Dim rest = floorDiv(source.elementCount(), others);
  return roundsMoreAsRest(size, rest) ? std::nullopt : std::optional(sizes);
}

// Reshape straight from the start of a chain, and to a constant target where one says the same.
Result<Patch> simplifyTarget(Node& root) {
  for (Value* x : {beforeReshapes(root.result()), root.operand(0)}) {
    const std::optional<Ints> sizes = constantTarget(x->shape(), root.result()->shape());
    if (!sizes || (x == root.operand(0) && root.operand(1)->constant())) continue;
    Patch patch(root);
    patch.replace(root.result(), patch.add(Op::Reshape, {x, patch.ints(*sizes)}));
    return patch;
  }
  return noMatch();
}

// Reshape(Reshape(x, [-1, I]) W + b, [..., O])  =>  x W + b
Result<Patch> multiplyWithoutFlattening(Node& root) {
  using namespace pattern;
  Capture flat, weights, bias;
  const Pattern product = MatMul(flat, weights);
  CF_TRY(match(root, Reshape(Either(product, Add(product, bias)), Any())));
  Value* x = beforeReshapes(*flat);
  const int leading = root.result()->rank() - 1;
  if (leading < 1 || x->rank() <= leading || flat->rank() > leading || weights->rank() != 2 ||
      (*bias && bias->rank() != 1) || !flat->shape()[-1].isConstant() || flat->shape()[-1].is(0))
    return noMatch();
  for (int axis = 0; axis < leading; ++axis)
    if (!x->shape()[axis].sameAs(root.result()->shape()[axis])) return noMatch();
  Patch patch(root);
  Ints target(leading, 0);
  target.push_back(flat->shape()[-1].value());
  x = patch.reshape(x, target);
  Value* result = patch.add(Op::MatMul, {x, *weights});
  if (*bias) result = patch.add(Op::Add, {result, *bias});
  if (!root.result()->shape()[-1].sameAs(weights->shape()[1]) ||
      !haveSameShape(result, root.result()))
    return noMatch();
  patch.replace(root.result(), result);
  return patch;
}

constexpr Rule kReshapeRules[] = {
    {"shorten-reshapes", on<Op::Reshape, Op::Squeeze, Op::Unsqueeze, Op::Flatten>, shortenReshapes},
    {"multiply-without-flattening", on<Op::Reshape>, multiplyWithoutFlattening},
    {"simplify-target", on<Op::Reshape>, simplifyTarget},
};

}  // namespace

std::span<const Rule> reshapeRules() { return kReshapeRules; }

}  // namespace cellfuse::passes
