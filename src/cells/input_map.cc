#include "cells/input_map.h"

#include <algorithm>

#include "cells/step.h"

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

Result<Patch> absorb(Node& root, bool followsScales) {
  Cell cell = Cell::of(root);
  CellSpec& spec = cell.spec;
  const std::optional<Ints> selected = selectedColumns(spec.w);
  // A bias from the input would be normalised, and the cell's own is not.
  if (cell.x->rank() != 3 || spec.layerNorm) return noMatch();
  Rows x{cell.x, {0, 1}};
  for (int64_t& axis : x.axes)
    if (cell.x->shape()[axis].is(1)) axis = Rows::kSingle;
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
  const std::vector<Input> inputs = selectInputs(inputsOf(form), columns);
  CF_ASSIGN(const float error, checkAffineMap(x, inputs, map));

  const DType dtype = spec.w.dtype();
  const Tensor w = spec.w.cast(DType::F32);
  Tensor bias = times(w, selected, map.bias.reshaped({x.width(), 1})).reshaped({w.dim(0)});
  if (spec.bias) bias = compute(Op::Add, {bias, spec.bias->cast(DType::F32)});
  spec.bias = unlessZero(bias.cast(dtype));
  spec.w = times(w, selected, map.w).cast(dtype);
  cell.origin.error = std::max(cell.origin.error.value_or(0), error);

  Patch patch(root);
  Values parts;
  for (const Input& input : inputs)
    parts.push_back(
        takeColumns(patch, toMatrix(patch, input.rows.value, input.rows), input.columns));
  cell.x = patch.concat(parts, 2);
  patch.replaceResults(root, patch.cell(cell)->results());
  return patch;
}

}  // namespace

Result<Patch> absorbInputMap(Node& root) { return absorb(root, true); }
Result<Patch> absorbInputProduct(Node& root) { return absorb(root, false); }

}  // namespace cellfuse::cells
