#include "ir/op.h"

#include <algorithm>
#include <initializer_list>
#include <iterator>
#include <unordered_map>

namespace cellfuse {
namespace {

// In the order of the enumeration.
constexpr std::string_view kNames[] = {
#define CF_OP(name) #name,
#include "ir/onnx_ops.inc"
#undef CF_OP
    "Foreign",
    "yield",
    "cf.Flip",
    "cf.ChannelsLast",
    "cf.Lstm",
    "cf.Gru",
    "cf.Rnn",
    "cf.LengthMask",
    "cf.Hold",
    "cf.ListNew",
    "cf.ListFromTensor",
    "cf.ListGet",
    "cf.ListSet",
    "cf.ListStack",
    "cf.ListLength",
};
static_assert(std::size(kNames) == static_cast<size_t>(Op::ListLength) + 1);

bool isOneOf(Op op, std::initializer_list<Op> ops) {
  return std::ranges::find(ops, op) != ops.end();
}

}  // namespace

std::string_view nameOf(Op op) { return kNames[static_cast<size_t>(op)]; }

std::optional<Op> opNamed(std::string_view name) {
  static const auto kByName = [] {
    std::unordered_map<std::string_view, Op> ops;
    for (size_t i = 0; i < std::size(kNames); ++i) ops.emplace(kNames[i], static_cast<Op>(i));
    return ops;
  }();
  const auto found = kByName.find(name);
  return found == kByName.end() ? std::nullopt : std::optional(found->second);
}

bool isOnnx(Op op) { return op < Op::Foreign; }

bool isElementwise(Op op) {
  using enum Op;
  return isCommutative(op) ||
         isOneOf(
             op,
             {Abs,         Acos,      Acosh, Asin,   Asinh,     Atan,  Atanh,       BitShift,
              BitwiseNot,  Cast,      Ceil,  Celu,   Clip,      Cos,   Cosh,        Div,
              Elu,         Erf,       Exp,   Expm1,  Floor,     Gelu,  Greater,     GreaterOrEqual,
              HardSigmoid, HardSwish, IsInf, IsNaN,  LeakyRelu, Less,  LessOrEqual, Log,
              Log1p,       Mish,      Mod,   Neg,    Not,       PRelu, Pow,         Reciprocal,
              Relu,        Round,     Selu,  Shrink, Sigmoid,   Sign,  Sin,         Sinh,
              Softplus,    Softsign,  Sqrt,  Sub,    Swish,     Tan,   Tanh,        ThresholdedRelu,
              Where});
}

bool isCommutative(Op op) {
  using enum Op;
  return isOneOf(
      op, {Add, And, BitwiseAnd, BitwiseOr, BitwiseXor, Equal, Max, Mean, Min, Mul, Or, Sum, Xor});
}

bool isReduction(Op op) { return op >= Op::ReduceL1 && op <= Op::ReduceSumSquare; }

bool isReshape(Op op) {
  using enum Op;
  return isOneOf(op, {Reshape, Squeeze, Unsqueeze, Flatten, Identity});
}

bool isProduct(Op op) { return isOneOf(op, {Op::MatMul, Op::Gemm, Op::Einsum}); }

bool isCell(Op op) { return op >= Op::LstmCell && op <= Op::RnnCell; }

}  // namespace cellfuse
