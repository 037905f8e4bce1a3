#include "targets/c/print/expressions.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "support/result.h"

namespace cellfuse::c_writer {
namespace {

// {a}, {b} and {c} are the operands, {f} is libm's suffix for their type, and {t} is the type. {u}
// is an unsigned type in which integers wrap around. An empty spelling means that there is none.
// A BitShift's first operand says whether it goes left.
struct Spelling {
  Op op;
  std::string_view real;
  std::string_view integer;
  std::string_view vector;
};

// clang-format off
constexpr Spelling kSpellings[] = {
    {Op::Abs, "fabs{f}({a})", "{a} > 0 ? {a} : ({t})(0 - ({u}){a})", "cf_abs({a})"},
    {Op::Acos, "acos{f}({a})"},
    {Op::Acosh, "acosh{f}({a})"},
    {Op::Add, "{a} + {b}", "({t})(({u}){a} + ({u}){b})", "{a} + {b}"},
    {Op::And, "", "{a} && {b}", "{a} & {b}"},
    {Op::Asin, "asin{f}({a})"},
    {Op::Asinh, "asinh{f}({a})"},
    {Op::Atan, "atan{f}({a})"},
    {Op::Atanh, "atanh{f}({a})"},
    {Op::BitShift, "", "({t})({a} ? cf_shift_left((uint64_t){b}, (uint64_t){c}) : cf_shift_right((uint64_t){b}, (uint64_t){c}, {signed}))"},
    {Op::BitwiseAnd, "", "({t})({a} & {b})"},
    {Op::BitwiseNot, "", "({t})~{a}"},
    {Op::BitwiseOr, "", "({t})({a} | {b})"},
    {Op::BitwiseXor, "", "({t})({a} ^ {b})"},
    {Op::Ceil, "ceil{f}({a})"},
    {Op::Cos, "cos{f}({a})"},
    {Op::Cosh, "cosh{f}({a})"},
    {Op::Div, "{a} / {b}", "({t}){quotient}({a}, {b}, &m->error)", "{a} / {b}"},
    {Op::Elu, "{a} < 0 ? expm1{f}({a}) : {a}", "", "cf_elu({a}, 1.0f)"},
    {Op::Equal, "{a} == {b}", "{a} == {b}", "{a} == {b}"},
    {Op::Erf, "erf{f}({a})"},
    {Op::Exp, "exp{f}({a})", "", "cf_exp({a})"},
    {Op::Expm1, "expm1{f}({a})"},
    {Op::Floor, "floor{f}({a})"},
    {Op::Greater, "{a} > {b}", "{a} > {b}", "{a} > {b}"},
    {Op::GreaterOrEqual, "{a} >= {b}", "{a} >= {b}", "{a} >= {b}"},
    {Op::Less, "{a} < {b}", "{a} < {b}", "{a} < {b}"},
    {Op::LessOrEqual, "{a} <= {b}", "{a} <= {b}", "{a} <= {b}"},
    {Op::Log, "log{f}({a})", "", "cf_log({a})"},
    {Op::Log1p, "log1p{f}({a})"},
    {Op::Max, "{a} < {b} || {b} != {b} ? {b} : {a}", "{a} < {b} ? {b} : {a}", "cf_larger({a}, {b})"},
    {Op::Min, "{a} > {b} || {b} != {b} ? {b} : {a}", "{a} > {b} ? {b} : {a}", "cf_smaller({a}, {b})"},
    {Op::Mod, "fmod{f}({a}, {b})"},
    {Op::Mul, "{a} * {b}", "({t})(({u}){a} * ({u}){b})", "{a} * {b}"},
    {Op::Neg, "-{a}", "({t})(0 - ({u}){a})", "-{a}"},
    {Op::Not, "", "!{a}", "{a} == 0"},
    {Op::Or, "", "{a} || {b}", "{a} | {b}"},
    {Op::Pow, "pow{f}({a}, {b})", "({t})cf_power((int64_t){a}, (int64_t){b})"},
    {Op::Round, "rint{f}({a})"},
    {Op::Sigmoid, "1 / (1 + exp{f}(-{a}))", "", "cf_sigmoid({a})"},
    {Op::Sign, "{a} > 0 ? 1 : {a} < 0 ? -1 : {a}", "({t})({a} > 0 ? 1 : {a} != 0 ? -1 : 0)"},
    {Op::Sin, "sin{f}({a})"},
    {Op::Sinh, "sinh{f}({a})"},
    {Op::Sqrt, "sqrt{f}({a})", "", "cf_sqrt({a})"},
    {Op::Sub, "{a} - {b}", "({t})(({u}){a} - ({u}){b})", "{a} - {b}"},
    {Op::Tan, "tan{f}({a})"},
    {Op::Tanh, "tanh{f}({a})", "", "cf_tanh({a})"},
    {Op::Where, "{a} ? {b} : {c}", "{a} ? {b} : {c}", "cf_select({a}, {b}, {c})"},
};
// clang-format on

const Spelling& spellingOf(Op op) {
  static constexpr Spelling kNone{};
  const Spelling* found = std::ranges::find(kSpellings, op, &Spelling::op);
  return found == std::end(kSpellings) ? kNone : *found;
}

bool isUnsigned(DType dtype) { return nameOf(dtype).starts_with('u'); }

std::string filledIn(std::string_view pattern, DType dtype, Strings operands) {
  operands.resize(3);
  const bool isWide = bitsOf(dtype) == 64;
  return fmt::format(
      fmt::runtime(pattern), fmt::arg("a", operands[0]), fmt::arg("b", operands[1]),
      fmt::arg("c", operands[2]), fmt::arg("f", isWide ? "" : "f"),
      fmt::arg("t", typeNameOf(dtype)), fmt::arg("u", isWide ? "uint64_t" : "uint32_t"),
      fmt::arg("signed", !isUnsigned(dtype)),
      fmt::arg("quotient", dtype == DType::U64 ? "cf_unsigned_quotient" : "cf_quotient"));
}

std::string limitOf(DType dtype, bool isHighest) {
  if (!isHighest && isUnsigned(dtype)) return "0";
  return fmt::format("{}INT{}_{}", isUnsigned(dtype) ? "U" : "", bitsOf(dtype),
                     isHighest ? "MAX" : "MIN");
}

// A float that no integer holds becomes the nearest one, and NaN becomes 0.
std::string castOf(DType from, DType to, const std::string& x) {
  if (from == DType::F16) return fmt::format("cf_from_half({})", x);
  if (to == DType::F16) return fmt::format("cf_to_half({})", x);
  if (to == DType::Bool) return x + " != 0";
  if (!isFloat(from) || isFloat(to)) return fmt::format("({}){}", typeNameOf(to), x);
  const float end = std::ldexp(1.0F, bitsOf(to) - (isUnsigned(to) ? 0 : 1));
  return fmt::format("{0} >= {1} ? {2} : {0} > {3} ? ({4}){0} : {0} == {0} ? {5} : 0", x,
                     floatLiteral(end), limitOf(to, true), floatLiteral(isUnsigned(to) ? 0 : -end),
                     typeNameOf(to), limitOf(to, false));
}

template <class Real>
std::string realLiteral(Real number, std::string_view suffix) {
  if (std::isnan(number)) return "NAN";
  if (std::isinf(number)) return number < 0 ? "-INFINITY" : "INFINITY";
  std::string text = fmt::format("{}", number);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text.append(suffix);
}

}  // namespace

std::string_view typeNameOf(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::F32: return "float";
    case DType::F64: return "double";
    case DType::Bool: return "bool";
    case DType::I8: return "int8_t";
    case DType::I16: return "int16_t";
    case DType::I32: return "int32_t";
    case DType::I64: return "int64_t";
    case DType::U8: return "uint8_t";
    case DType::U32: return "uint32_t";
    case DType::U64: return "uint64_t";
    default: CF_ASSERT(dtype == DType::U16 || dtype == DType::F16); return "uint16_t";
  }
  // clang-format on
}

std::string floatLiteral(float number) { return realLiteral(number, "f"); }

std::string literalOf(const Tensor& tensor, int64_t index) {
  switch (tensor.dtype()) {
    case DType::F32:
      return floatLiteral(tensor.data<float>()[index]);
    case DType::F64:
      return realLiteral(tensor.data<double>()[index], "");
    case DType::F16: {
      const auto byte = [&](int64_t at) {
        return static_cast<uint8_t>(tensor.bytes()[2 * index + at]);
      };
      return fmt::format("0x{:02X}{:02X}", byte(1), byte(0));
    }
    case DType::U64:
      return fmt::format("{}U", tensor.data<uint64_t>()[index]);
    default:
      return tensor.intAt(index) == INT64_MIN ? "INT64_MIN" : std::to_string(tensor.intAt(index));
  }
}

std::string identityOf(Op op, DType dtype) {
  if (op == Op::Add || op == Op::Mul) return op == Op::Add ? "0" : "1";
  if (dtype == DType::Bool) return op == Op::Max ? "false" : "true";
  if (isFloat(dtype)) return op == Op::Max ? "-INFINITY" : "INFINITY";
  return limitOf(dtype, op == Op::Min);
}

bool hasExpression(Op op, DType dtype) {
  return !(isFloat(dtype) ? spellingOf(op).real : spellingOf(op).integer).empty();
}

std::string scalarExpression(Op op, DType from, DType to, const Strings& operands) {
  if (op == Op::Cast) return castOf(from, to, operands[0]);
  if (from == DType::Bool && (op == Op::Max || op == Op::Min))
    op = op == Op::Max ? Op::Or : Op::And;
  if (op == Op::Abs && isUnsigned(from)) return operands[0];
  CF_ASSERT(hasExpression(op, from));
  return filledIn(isFloat(from) ? spellingOf(op).real : spellingOf(op).integer, from, operands);
}

std::string vectorExpression(Op op, DType from, DType to, const Strings& operands) {
  if (op == Op::Cast && from == DType::Bool && to == DType::F32)
    return fmt::format("cf_select({}, cf_splat(1.0f), cf_splat(0.0f))", operands[0]);
  const bool isLogical = op == Op::And || op == Op::Or || op == Op::Not;
  if (from != (isLogical ? DType::Bool : DType::F32)) return {};
  // Against a number, one instruction keeps a NaN.
  if ((op == Op::Max || op == Op::Min) && operands[1].starts_with("cf_splat(") &&
      operands[1].ends_with("f)"))
    return filledIn(op == Op::Max ? "cf_at_least({a}, {b})" : "cf_at_most({a}, {b})", from,
                    operands);
  return filledIn(spellingOf(op).vector, from, operands);
}

bool isCostly(Op op) {
  return op == Op::Elu || op == Op::Exp || op == Op::Log || op == Op::Sigmoid || op == Op::Sqrt ||
         op == Op::Tanh || op == Op::Div;
}

}  // namespace cellfuse::c_writer
