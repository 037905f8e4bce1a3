#include "cells/tidy/rules.h"

#include <algorithm>
#include <cmath>

#include "cells/match/step.h"
#include "cells/tidy/batch.h"
#include "ir/walk.h"
#include "ops/interpreter.h"

namespace cellfuse::cells {
namespace {

// For each row of w, its only column that is not zero.
std::optional<Ints> selectedColumns(const Tensor& w) {
  Ints columns(w.dim(0), -1);
  for (int64_t i = 0; i < w.size(); ++i) {
    if (w.doubleAt(i) == 0) continue;
    if (std::exchange(columns[i / w.dim(1)], i % w.dim(1)) >= 0) return std::nullopt;
  }
  std::ranges::replace(columns, -1, 0);
  return columns;
}

// w times m, without the multiplications by zero if w only selects.
Tensor times(const Tensor& w, const std::optional<Ints>& selected, const Tensor& m) {
  if (!selected) return compute(Op::MatMul, {w, m});
  const Tensor scales = compute(Op::ReduceSum, {w, Tensor::ofInts({1})});
  return compute(Op::Mul, {compute(Op::Gather, {m, Tensor::ofInts(*selected)}), scales});
}

// Whether the inputs' offsets are small enough to go through the map and `w` into a bias.
bool keepsPrecision(const Ranges& ranges, const AffineMap& map, const Tensor& w) {
  Coefficients shift = map.shift.toDoubles();
  auto own = shift.begin();
  for (const Expr& range : ranges) {
    const double weight = hasBareInput(range) ? 1 : 0;
    for (const double offset : range.constantTerm()) *own++ += weight * std::abs(offset);
  }
  const float* element = w.data<float>().data();
  for (int64_t row = 0; row < w.dim(0); ++row) {
    double sum = 0;
    for (const double magnitude : shift) sum += std::abs(*element++) * magnitude;
    if (!(sum <= kLargestShift)) return false;
  }
  return true;
}

bool isFinite(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i)
    if (!std::isfinite(tensor.doubleAt(i))) return false;
  return true;
}

// An Expand that only repeats steps or rows, which may as well come after the map.
const Node* spreaderOf(const Value* x) {
  const Node* expand = x->producer(Op::Expand);
  if (!expand || expand->operand(0)->rank() != 3) return nullptr;
  const std::optional<Dims>& target = expand->operand(1)->contents();
  return target && !target->empty() && target->back().is(1) ? expand : nullptr;
}

Result<Patch> absorb(Node& root, bool followsScales) {
  Cell cell = Cell::of(root);
  CellSpec& spec = cell.spec;
  const std::optional<Ints> selected = selectedColumns(spec.w);
  // A bias from the input would be normalised, and the cell's own is not.
  if (cell.x->rank() != 3 || spec.layerNorm) return noMatch();
  const Node* spreader = spreaderOf(cell.x);
  Rows x{spreader ? spreader->operand(0) : cell.x, {0, 1}};
  for (int64_t& axis : x.axes)
    if (x.value->shape()[axis].is(1)) axis = Rows::kSingle;
  Atoms atoms;
  NormalForm form(atoms, [](const Value*) { return false; });
  form.followAffineInputs(followsScales);
  CF_ASSIGN(const Ranges ranges, form.rangesOf(x));
  const InputColumns columns = inputColumnsOf(ranges);
  if (columns.empty() || x.width() != spec.inputSize()) return noMatch();

  int64_t width = 0;
  for (const auto& [role, read] : columns) width += std::ssize(read);
  const auto multiplies = [](const Expr& range) {
    return std::ranges::count(range.atoms(), Atom::Kind::Map, &Atom::kind) > 0;
  };
  // A dense layer of the user's own stays one.
  if (!selected && (ranges.size() == 1 || width >= x.width())) return noMatch();
  // A bottleneck is cheaper in two steps.
  const int64_t productCost = std::ranges::any_of(ranges, multiplies) ? width * x.width() : 0;
  if (width * spec.w.dim(0) >= spec.w.size() + productCost) return noMatch();
  CF_ASSIGN(const AffineMap map, affineMapOf(ranges, columns, 0));
  const Tensor w = spec.w.cast(DType::F32);
  if (!keepsPrecision(ranges, map, w)) return noMatch();
  const std::vector<Input> inputs = selectInputs(inputsOf(form), columns);
  CF_ASSIGN(const float error, checkAffineMap(x, inputs, map));

  const DType dtype = spec.w.dtype();
  Tensor bias = times(w, selected, map.bias.reshaped({x.width(), 1})).reshaped({w.dim(0)});
  if (spec.bias) bias = compute(Op::Add, {bias, spec.bias->cast(DType::F32)});
  spec.bias = unlessZero(bias.cast(dtype));
  spec.w = times(w, selected, map.w).cast(dtype);
  if (!isFinite(spec.w) || (spec.bias && !isFinite(*spec.bias))) return noMatch();
  cell.origin.error = std::max(cell.origin.error.value_or(0), error);

  Patch patch(root);
  Values parts;
  for (const Input& input : inputs)
    parts.push_back(
        takeColumns(patch, toMatrix(patch, input.rows.value, input.rows), input.columns));
  const Dims& whole = x.value->shape().dims();
  cell.x = joinColumns(patch, parts, whole);
  // The normal form does not see what only repeats the rows.
  if (!cell.x->shape()[0].sameAs(whole[0]) || !cell.x->shape()[1].sameAs(whole[1]))
    return noMatch();
  if (spreader) cell.x = patch.add(Op::Expand, {cell.x, spreader->operand(1)});
  patch.replaceResults(root, patch.cell(cell)->results());
  return patch;
}

}  // namespace

Result<Patch> absorbInputMap(Node& root) {
  if (Result<Patch> patch = absorb(root, true)) return patch;
  return absorb(root, false);
}

Result<Patch> absorbInputProduct(Node& root) { return absorb(root, false); }

}  // namespace cellfuse::cells
