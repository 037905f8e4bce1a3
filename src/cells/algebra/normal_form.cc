#include "cells/algebra/normal_form.h"

#include <algorithm>
#include <cmath>

#include "cells/unrolled/cone.h"
#include "ir/indexing.h"
#include "ir/walk.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "ops/views.h"
#include "rewrite/spelled_activation.h"

namespace cellfuse::cells {
namespace {

// Far more than any cell needs. They keep the work on other networks small.
constexpr size_t kMostRanges = 32;
constexpr size_t kMostTerms = 96;
constexpr size_t kMostFactors = 6;
constexpr int kMostNesting = 8;

int nestingOf(const Expr& expr, std::unordered_map<const Atom*, int>& known) {
  int deepest = 0;
  for (const Atom* atom : expr.atoms()) {
    if (!known.contains(atom))
      known[atom] = nestingOf(atom->argument, known) + (atom->isPartOfNorm() ? 0 : 1);
    deepest = std::max(deepest, known[atom]);
  }
  return deepest;
}

bool isSmall(const Ranges& ranges) {
  std::unordered_map<const Atom*, int> nesting;
  return ranges.size() <= kMostRanges && std::ranges::all_of(ranges, [&](const Expr& expr) {
           return expr.terms.size() <= kMostTerms && nestingOf(expr, nesting) <= kMostNesting &&
                  (expr.terms.empty() || expr.terms.back().factors.size() <= kMostFactors);
         });
}

bool lacksRows(const Ints& axes) {
  return std::ranges::all_of(axes, [](int64_t axis) { return axis < 0; });
}

bool isAffine(const Node& node) {
  using enum Op;
  const Op op = node.op();
  if (op == Mul || op == Div)
    return node.operand(1)->constant() || (op == Mul && node.operand(0)->constant());
  return has(op, kSelects) || op == Concat || op == Add || op == Sub || op == Sum || op == Neg;
}

// Whether an affine path leads to a product with constant weights, or to nothing but a constant.
bool isWorthExpanding(const Value* value, int& budget) {
  const Node* node = value ? value->producer() : nullptr;
  if (!node || --budget < 0) return false;
  if (appliesMatrix(*node))
    return node->operandCount() >= 2 &&
           (weightsBehind(node->operand(0)) || weightsBehind(node->operand(1)));
  if ((node->is(Op::Expand) || node->is(Op::Tile)) && node->operand(0)->constant()) return true;
  return isAffine(*node) && std::ranges::any_of(node->operands(), [&](const Value* operand) {
           return operand && isFloat(operand->dtype()) && isWorthExpanding(operand, budget);
         });
}

// An activation, or its product with something else.
bool isGated(Value* value) {
  const Node* product = originsOf(value).front()->producer(Op::Mul);
  return isActivated(value) || (product && std::ranges::any_of(product->operands(), isActivated));
}

// The row that all rows of a constant have.
std::optional<Coefficients> sharedRow(const Rows& rows, const Ints& oneRow) {
  const Tensor& tensor = *rows.value->constant();
  const Ints strides = stridesOf(tensor.dims());
  const Ints rowStrides = stridesOf(oneRow);
  Coefficients row(rows.width(), NAN);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    int64_t column = 0;
    for (int axis = 0; axis < tensor.rank(); ++axis)
      column += i / strides[axis] % oneRow[axis] * rowStrides[axis];
    if (std::isnan(row[column])) row[column] = tensor.doubleAt(i);
    if (row[column] != tensor.doubleAt(i) || !std::isfinite(row[column])) return std::nullopt;
  }
  return tensor.size() > 0 ? std::optional(row) : std::nullopt;
}

// An activation that is one operator. A bound that is not constant reads as NaN.
SpelledActivation asItStands(const Node& node) {
  SpelledActivation f{.op = node.op(), .x = node.operand(0)};
  const op::Clip clip(node);
  if (Activation::named(nameOf(node.op())).value_or(Activation()).hasAlpha())
    f.alpha = op::Activation(node).alpha();
  if (clip.low()) f.low = constantScalar(clip.low()).value_or(NAN);
  if (clip.high()) f.high = constantScalar(clip.high()).value_or(NAN);
  return f;
}

}  // namespace

Refusal notInCells(const Node& node, std::string_view what) {
  return refuse(Reason::NotACell, node.loc(), "{} {}", node.opName(), what);
}

void NormalForm::bind(const Rows& rows, Expr expr) {
  bound_[rows.value] = {rows.axes, std::move(expr)};
}

Expr NormalForm::addInput(const Rows& rows) {
  const auto index = std::ranges::find(inputs_, rows) - inputs_.begin();
  if (index == std::ssize(inputs_)) inputs_.push_back(rows);
  return atoms_.leaf(static_cast<int>(index), rows.width());
}

Result<Expr> NormalForm::of(const Rows& rows) {
  const size_t inputCount = inputs_.size();
  for (;;) {
    const Modes before = modes_;
    recent_.clear();
    Result<Expr> expr = asOneRange(rows);
    if (modes_ == before) return expr;
    for (const Key& key : recent_) known_.erase(key);
    inputs_.resize(inputCount);
  }
}

Result<Expr> NormalForm::asOneRange(const Rows& rows) {
  CF_ASSIGN(Ranges ranges, rangesOf(rows));
  if (ranges.size() == 1) return std::move(ranges.front());
  // Without an activation it is a delay line or the like, and no cell.
  modes_.joinsBlocks |= !std::ranges::all_of(ranges, &Expr::isLinear);
  return refuse(Reason::NotACell, locationOf(rows.value),
                "the state's parts follow different equations");
}

Result<Ranges> NormalForm::evaluate(const Rows& rows, bool isFactor) {
  const Key key{rows.value->id(), rows.axes, isFactor};
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const auto tooLarge = [&]() __attribute__((noinline)) -> Result<Ranges> {
    return refuse(Reason::SearchLimit, locationOf(rows.value),
                  "the step's equations are too large for cellfuse to compare with a cell's");
  };
  if (depth_ == kDeepest) return tooLarge();
  ++depth_;
  Result<Ranges> result = classify(rows, isFactor);
  --depth_;
  if (result && !isSmall(*result)) result = tooLarge();
  // A failed search for an input's product is no verdict on the value as an input of its own.
  if (result || !isSearchingInput_) known_.emplace(recent_.emplace_back(key), result);
  return result;
}

Result<Ranges> NormalForm::classify(const Rows& rows, bool isFactor) {
  Value* value = rows.value;
  const std::optional<Ints> oneRow = rows.oneRow();
  if (!oneRow || !isFloat(value->dtype())) return whyNoRows(value);
  if (const auto found = bound_.find(value); found != bound_.end()) {
    const auto& [axes, expr] = found->second;
    if (axes == rows.axes || (lacksRows(axes) && lacksRows(rows.axes))) return Ranges{expr};
    return refuse(Reason::NotACell, locationOf(value), "the step mixes the rows of its batch");
  }
  // A state may happen to be uniform, and what is made of it must still show as the state.
  const std::optional<double> number = dependsOnState_(value) ? std::nullopt : splatOf(value);
  if (number && std::isfinite(*number)) return Ranges{Expr::uniform(rows.width(), *number)};
  if (value->constant())
    if (auto row = sharedRow(rows, *oneRow)) return Ranges{Expr::constant(std::move(*row))};
  if (!dependsOnState_(value)) return input(rows, isFactor);
  if (!value->producer())
    return refuse(Reason::NotACell, value->name, "the step reads a further state");
  return expand(rows, isFactor);
}

Result<Ranges> NormalForm::input(const Rows& rows, bool isFactor) {
  const Node* node = rows.value->producer();
  // Not through a sum of two tensors, which would make two inputs of one.
  if (followsAffineInputs_ && node && isAffine(*node) &&
      (!isElementwise(node->op()) ||
       (followsScales_ && std::ranges::count_if(node->operands(), [](const Value* v) {
                            return !v->constant();
                          }) == 1)))
    if (Result<Ranges> expanded = expandInput(rows, isFactor)) return expanded;
  if (modes_.followsGates && !isFactor && !isSearchingInput_ && isGated(rows.value))
    if (Result<Ranges> expanded = expand(rows, false)) return expanded;
  int budget = 64;
  if (!isFactor && isWorthExpanding(rows.value, budget)) {
    const bool isOutermost = !std::exchange(isSearchingInput_, true);
    Result<Ranges> expanded = expandInput(rows, false);
    isSearchingInput_ = !isOutermost;
    if (expanded || !isOutermost) return expanded;
  }
  // What all rows share is not worth spreading over them if the sum that it is part of will do.
  if (contains(rows.axes, Rows::kShared) &&
      (followsAffineInputs_ || (isSearchingInput_ && !isFactor)))
    return noMatch();
  return Ranges{addInput(rows)};
}

// A constant that differs from row to row is an input, so a product with it is not affine.
Result<Ranges> NormalForm::expandInput(const Rows& rows, bool isFactor) {
  Result<Ranges> ranges = expand(rows, isFactor);
  if (!ranges || std::ranges::all_of(*ranges, &Expr::isLinear)) return ranges;
  expanded_.erase(rows.value);
  return noMatch();
}

Result<Ranges> NormalForm::expand(const Rows& rows, bool isFactor) {
  const Node& node = *rows.value->producer();
  Result<Ranges> result = [&]() -> Result<Ranges> {
    if (isReshape(node.op())) return reshaped(rows, isFactor);
    if (isProduct(node.op())) return product(rows);
    if (node.is(Op::Conv)) return convolved(rows);
    if (isCell(node.op())) return cellStep(rows);
    if (isActivation(node)) return activation(rows);
    if (has(node.op(), kActivation) || node.is(Op::Erf) || node.is(Op::Exp) || node.is(Op::Sin) ||
        node.is(Op::Softmax))
      return refuse(Reason::Activation, node.loc(), "no fused operator has the activation {}",
                    node.opName());
    if (node.is(Op::LayerNormalization)) return layerNormalized(rows);
    if (node.is(Op::Pow) || node.is(Op::Sqrt) || node.is(Op::Reciprocal)) return raised(rows);
    if (node.is(Op::ReduceMean)) return averaged(rows);
    // Tile repeats either columns, or one row for the batch.
    if (node.is(Op::Tile) && node.operand(1)->constant() && rowsBefore(rows, 0))
      return rearranged(rows, isFactor);
    switch (node.op()) {
        // clang-format off
      case Op::Add: case Op::Div: case Op::Mean: case Op::Mul: case Op::Neg: case Op::Sub:
      case Op::Sum: return arithmetic(rows, isFactor);
      case Op::Concat: case Op::Flip: case Op::Gather: case Op::Slice: case Op::Split:
      case Op::Transpose: return rearranged(rows, isFactor);
      case Op::Expand: case Op::Tile: return broadcastOperand(rows, 0, isFactor);
      case Op::BatchNormalization: return normalization(rows, isFactor);
      case Op::ReduceSum: return summed(rows, isFactor);
      case Op::Pad: return padded(rows, isFactor);
      // clang-format on
      case Op::Where:
        if (Result<Ranges> columns = chosen(rows, isFactor)) return columns;
        return refuse(Reason::Mask, node.loc(),
                      "this select does more than keep the state of the rows that skip a step");
      case Op::Cast:
        return refuse(Reason::Precision, node.loc(),
                      "the step changes the element type on its way");
      default:
        return notInCells(node);
    }
  }();
  if (result) expanded_.insert(rows.value);
  return result;
}

Result<Ranges> NormalForm::arithmetic(const Rows& rows, bool isFactor) {
  const Node& node = *rows.value->producer();
  // The gate in (r * h) R has inputs of its own, even if its activation is the identity.
  if (node.is(Op::Mul) && std::ranges::all_of(node.operands(), dependsOnState_)) isFactor = false;
  CF_ASSIGN(Ranges total, broadcastOperand(rows, 0, isFactor));
  if (!isFactor) total = joined(std::move(total));
  for (int i = 1; i < node.operandCount(); ++i) {
    CF_ASSIGN(Ranges next, broadcastOperand(rows, i, isFactor));
    if (!isFactor) next = joined(std::move(next));
    for (Expr& expr : next) {
      if (node.is(Op::Sub)) expr = expr * -1;
      if (!node.is(Op::Div)) continue;
      const std::optional<Expr> inverse = atoms_.reciprocal(expr);
      if (!inverse) return notInCells(node, "divides by something other than a constant");
      expr = *inverse;
    }
    total = node.is(Op::Mul) || node.is(Op::Div) ? combine(total, next, operator*)
                                                 : combine(total, next, operator+);
  }
  if (node.is(Op::Neg) || node.is(Op::Mean))
    for (Expr& expr : total) expr = expr * (node.is(Op::Neg) ? -1 : 1.0 / node.operandCount());
  return total;
}

Result<Ranges> NormalForm::activation(const Rows& rows) {
  const Node& node = *rows.value->producer();
  const SpelledActivation f = spelledActivationOf(node).value_or(asItStands(node));
  CF_ASSIGN(Ranges ranges, evaluate({f.x, rows.axes}, false));
  ranges = joined(std::move(ranges));
  if (std::optional<Activation> named = Activation::named(nameOf(f.op))) {
    named->alpha = static_cast<float>(f.alpha.value_or(named->alpha));
    if (named->hasBeta()) named->beta = op::Activation(node).beta();
    for (Expr& expr : ranges) expr = atoms_.activate(*named, expr * f.inner, node.loc()) * f.scale;
    return ranges;
  }
  // Exporters write the largest float for "no bound".
  const double low = std::abs(f.low) > 1e38 ? -HUGE_VAL : f.low;
  const double high = std::abs(f.high) > 1e38 ? HUGE_VAL : f.high;
  if (!(low < high)) return notInCells(node, "has bounds that are not constant");
  const Activation relu{Activation::Kind::Relu};
  for (Expr& expr : ranges) {
    if (std::isfinite(high - low)) {
      const Activation ramp{Activation::Kind::HardSigmoid, 1, 0.5F};
      const Expr centred = (expr + -(low + high) / 2) * (1 / (high - low));
      expr = atoms_.activate(ramp, centred, node.loc()) * (high - low) + low;
    } else if (std::isfinite(low)) {
      expr = atoms_.activate(relu, expr + -low, node.loc()) + low;
    } else if (std::isfinite(high)) {
      expr = atoms_.activate(relu, expr * -1 + high, node.loc()) * -1 + high;
    }
  }
  return ranges;
}

Result<Ranges> NormalForm::normalization(const Rows& rows, bool isFactor) {
  const Node& node = *rows.value->producer();
  const op::Normalization given(node);
  const int64_t width = rows.width();
  const auto isChannelList = [&](const Value* v) {
    return v->constant() && v->constant()->size() == width;
  };
  if (given.isTraining() || rows.value->index() != 0 || contains(rows.axes, 1) ||
      !rows.value->shape()[1].is(width) ||
      !std::all_of(node.operands().begin() + 1, node.operands().end(), isChannelList))
    return notInCells(node);
  const auto numbers = [](const Value* parameter) { return parameter->constant()->toDoubles(); };
  Coefficients scale = numbers(given.scale());
  const Coefficients variance = numbers(given.variance());
  for (int64_t j = 0; j < width; ++j) scale[j] /= std::sqrt(variance[j] + given.epsilon());
  CF_ASSIGN(Ranges x, evaluate({node.operand(0), rows.axes}, isFactor));
  x = combine(combine(x, {Expr::constant(numbers(given.mean()))}, operator-),
              {Expr::constant(scale)}, operator*);
  return combine(x, {Expr::constant(numbers(given.bias()))}, operator+);
}

Ranges NormalForm::gather(const Ranges& ranges, const Ints& columns) {
  Ints starts{0};
  for (const Expr& range : ranges) starts.push_back(starts.back() + range.width);
  Ranges gathered;
  for (size_t next = 0; next < columns.size();) {
    const size_t index = std::ranges::upper_bound(starts, columns[next]) - starts.begin() - 1;
    Ints own;
    for (; next < columns.size() && columns[next] >= starts[index] &&
           columns[next] < starts[index + 1];
         ++next)
      own.push_back(columns[next] - starts[index]);
    // Past the limit the result is refused, so only its widths matter.
    gathered.push_back(gathered.size() > kMostRanges ? Expr{std::ssize(own)}
                                                     : atoms_.select(ranges.at(index), own));
  }
  return gathered;
}

Ranges NormalForm::joined(Ranges ranges) {
  if (!modes_.joinsBlocks || ranges.size() == 1) return ranges;
  const std::optional<Expr> whole = atoms_.join(ranges);
  return whole ? Ranges{*whole} : ranges;
}

Ranges NormalForm::combine(const Ranges& a, const Ranges& b,
                           Expr (*operation)(const Expr&, const Expr&)) {
  Ranges combined;
  int64_t start = 0;
  for (const Expr& left : a) {
    int64_t offset = 0;
    for (const Expr& right : gather(b, countingFrom(start, left.width))) {
      combined.push_back(operation(atoms_.select(left, countingFrom(offset, right.width)), right));
      offset += right.width;
    }
    start += left.width;
  }
  return combined;
}

}  // namespace cellfuse::cells
