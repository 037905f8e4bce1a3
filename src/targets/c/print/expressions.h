#pragma once

#include <string>

#include "ir/attributes.h"
#include "ir/op.h"

// Types, numbers and element-wise operators, spelled in C. No spelling has undefined behaviour for
// any operands. Each operand is a name or a literal, and may occur twice.

namespace cellfuse::c_writer {

/// float16 is held as its bits.
std::string_view typeNameOf(DType dtype);

/// Reads back as the same number.
std::string floatLiteral(float number);
std::string literalOf(const Tensor& tensor, int64_t index = 0);

/// What leaves any number as it is under Add, Mul, Max or Min.
std::string identityOf(Op op, DType dtype);

/// Whether scalarExpression() can spell `op` on operands of this type.
bool hasExpression(Op op, DType dtype);
/// `from` is the type of the last operand, and `to` that of the result.
std::string scalarExpression(Op op, DType from, DType to, const Strings& operands);

/// The same on vectors of floats and on masks; empty if there is no such spelling.
std::string vectorExpression(Op op, DType from, DType to, const Strings& operands);
/// Whether the operator is worth gathering its operand's lanes for.
bool isCostly(Op op);

}  // namespace cellfuse::c_writer
