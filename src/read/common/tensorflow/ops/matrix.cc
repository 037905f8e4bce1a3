// Products and diagonals of the matrices in a tensor's last two axes.

#include <algorithm>

#include "ops/query.h"
#include "read/common/tensorflow/ops/lowering.h"
#include "read/common/tensorflow/ops/steps.h"

namespace cellfuse::tf {
namespace {

Value* matrixOperand(Builder& b, const TfNode& node, int input, bool transposed) {
  if (!transposed) return node.input(input);
  if (node.op() == "MatMul") return b.transpose(node.input(input), {1, 0});
  const int rank = node.rank(input);
  if (rank < 2) node.malformed("an input is not a matrix");
  return b.moveAxis(node.input(input), rank - 1, rank - 2);
}

Values lowerMatMul(Builder& b, const TfNode& node) {
  Value* x = matrixOperand(b, node, 0, node.boolAttr("transpose_a") || node.boolAttr("adj_x"));
  Value* y = matrixOperand(b, node, 1, node.boolAttr("transpose_b") || node.boolAttr("adj_y"));
  const DType dtype = node.typeAttr("Tout", x->dtype());
  if (!isNumeric(dtype)) node.unsupported("this type");
  return {b.add(Op::MatMul, {b.cast(x, dtype), b.cast(y, dtype)})};
}

// Runtimes take only lower-case labels.
Values lowerEinsum(Builder& b, const TfNode& node) {
  const std::string given = node.stringAttr("equation");
  std::string equation = given;
  for (const char label : given) {
    if (label < 'A' || label > 'Z') continue;
    char unused = 'a';
    while (unused <= 'z' && equation.find(unused) != std::string::npos) ++unused;
    if (unused > 'z') node.unsupported("over 26 labels");
    std::ranges::replace(equation, label, unused);
  }
  return {b.add(Op::Einsum, node.inputs(), {{"equation", equation}})};
}

// [rows, columns]: the row less the column.
Term distanceBelowDiagonal(Builder& b, Value* rows, Value* columns) {
  return Term(b, b.unsqueeze(b.iota(rows), {1})) - Term(b, b.iota(columns));
}

Values lowerBandPart(Builder& b, const TfNode& node) {
  Value* x = node.input(0);
  const Term below = distanceBelowDiagonal(b, b.sizeOf(x, -2), b.sizeOf(x, -1));
  // A negative limit keeps the whole triangle.
  const auto within = [](Term distance, Term limit) {
    return (limit < 0).apply(Op::Or, distance.apply(Op::LessOrEqual, limit));
  };
  const Term kept = within(below, asIndex(b, node.input(1)))
                        .apply(Op::And, within(-below, asIndex(b, node.input(2))));
  return {where(kept, x, b.scalar(x->dtype(), 0))};
}

// Only the main diagonal is supported. `k` is the input that names the diagonals.
void requireMainDiagonal(const TfNode& node, int k) {
  if (node.inputCount() > k && !isZeros(node.input(k))) node.unsupported("k other than 0");
}

Value* withDiagonal(Builder& b, Value* diagonal, Value* rows, Value* columns, Value* rest) {
  return where(isZero(distanceBelowDiagonal(b, rows, columns)), b.unsqueeze(diagonal, {-1}), rest);
}

Values lowerDiag(Builder& b, const TfNode& node) {
  requireMainDiagonal(node, 1);
  Value* diagonal = node.input(0);
  const bool hasOptions = node.inputCount() >= 5;
  Value* size = b.sizeOf(diagonal, -1);
  // A size of -1 is the least that fits; if both are given they need not be equal.
  const auto sizeAt = [&](int input) {
    return asScalarIndex(b, node.input(input)).apply(Op::Max, size);
  };
  if (!hasOptions) return {withDiagonal(b, diagonal, size, size, b.scalar(diagonal->dtype(), 0))};
  const int rank = node.rank(0);
  if (rank < 1) node.malformed("the diagonal is a scalar");
  Value* rows = constantInt(node.input(2)) == -1 ? size : sizeAt(2);
  Value* columns = constantInt(node.input(3)) == -1 ? size : sizeAt(3);
  return {withDiagonal(b, fitAxis(b, diagonal, rank - 1, rows), rows, columns, node.input(4))};
}

Values lowerSetDiag(Builder& b, const TfNode& node) {
  requireMainDiagonal(node, 2);
  const int rank = node.rank(1);
  if (rank < 1) node.malformed("the diagonal is a scalar");
  Value* x = node.input(0);
  Value* rows = b.sizeOf(x, -2);
  return {withDiagonal(b, fitAxis(b, node.input(1), rank - 1, rows), rows, b.sizeOf(x, -1), x)};
}

Values lowerDiagPart(Builder& b, const TfNode& node) {
  requireMainDiagonal(node, 1);
  Value* x = node.input(0);
  const Term columns(b, b.sizeOf(x, -1));
  const Term positions = Term(b, b.iota(columns.apply(Op::Min, b.sizeOf(x, -2)))) * (columns + 1);
  Value* flat = reshapeTo(b, x, b.shapeFrom({b.slice(b.shapeOf(x), 0, 0, -2), b.intScalar(-1)}));
  return {b.add(Op::Gather, {flat, positions}, {{"axis", -1}})};
}

constexpr Lowering kMatrixLowerings[] = {
    {"BatchMatMul BatchMatMulV2 BatchMatMulV3", 2, lowerMatMul},
    {"Einsum", 1, lowerEinsum},
    {.ops = "MatMul", .inputs = 2, .lower = lowerMatMul, .rank = 2},
    {"MatrixBandPart", 3, lowerBandPart},
    {"MatrixDiag", 1, lowerDiag},
    {"MatrixDiagPart", 1, lowerDiagPart},
    {"MatrixDiagPartV3", 3, lowerDiagPart},
    {"MatrixDiagV3", 5, lowerDiag},
    {"MatrixSetDiag", 2, lowerSetDiag},
    {"MatrixSetDiagV3", 3, lowerSetDiag},
};

}  // namespace

Lowerings matrixLowerings() { return kMatrixLowerings; }

}  // namespace cellfuse::tf
