#include "write/onnx/formulas.h"

#include "ir/indexing.h"
#include "passes/composites.h"

namespace cellfuse::onnx_writer {
namespace {

class Formulas {
 public:
  Formulas(Builder& b, const Node& node) : b_(b), node_(node), x_(node.operand(0)) {}

  Value* ofAnyNumbers() {
    switch (node_.op()) {
      case Op::PRelu:
        return belowZero(times(x_, node_.operand(1)));
      case Op::NonZero:
        return b_.add(Op::NonZero, {b_.cast(x_, DType::Bool)});
      case Op::Gemm:
        return gemm();
      default:
        return nullptr;
    }
  }

  Value* ofFloats() {
    switch (node_.op()) {
      case Op::LeakyRelu:
        return belowZero(times(x_, setting("alpha", 0.01F)));
      case Op::ThresholdedRelu:
        return b_.add(Op::Where, {b_.add(Op::Greater, {x_, setting("alpha", 1)}), x_, number(0)});
      case Op::Elu:
        return elu(x_, setting("alpha", 1));
      case Op::Celu:
        return elu(over(x_, setting("alpha", 1)), setting("alpha", 1));
      case Op::Selu:
        return times(elu(x_, setting("alpha", 1.67326319F)), setting("gamma", 1.05070102F));
      case Op::HardSigmoid:
        return b_.add(Op::Clip, {plus(times(x_, setting("alpha", 0.2F)), setting("beta", 0.5F)),
                                 number(0), number(1)});
      case Op::Softsign:
        return over(x_, plus(of(Op::Abs, x_), number(1)));
      case Op::Softplus:
        return plus(belowZero(number(0)),
                    of(Op::Log, plus(of(Op::Exp, of(Op::Neg, of(Op::Abs, x_))), number(1))));
      case Op::Tan:
        return over(of(Op::Sin, x_), of(Op::Cos, x_));
      case Op::Cosh:
        return cosh();
      case Op::Sinh:
        return times(of(Op::Tanh, x_), cosh());
      case Op::Mean:
        return over(b_.add(Op::Sum, node_.operands()), number(node_.operandCount()));
      case Op::GlobalAveragePool:
        return overSpace(Op::ReduceMean);
      case Op::GlobalMaxPool:
        return overSpace(Op::ReduceMax);
      default:
        return expandComposite(b_, node_);
    }
  }

 private:
  Value* number(double value) const { return b_.scalar(x_->dtype(), value); }
  Value* setting(std::string_view name, float otherwise) const {
    return number(node_.attrs().getFloat(name, otherwise));
  }
  Value* of(Op op, Value* a) { return b_.add(op, {a}); }
  Value* plus(Value* a, Value* c) { return b_.add(Op::Add, {a, c}); }
  Value* times(Value* a, Value* c) { return b_.add(Op::Mul, {a, c}); }
  Value* over(Value* a, Value* c) { return b_.add(Op::Div, {a, c}); }

  /// `negative` where x is below zero, and x elsewhere.
  Value* belowZero(Value* negative) {
    return b_.add(Op::Where, {b_.add(Op::Less, {x_, number(0)}), negative, x_});
  }
  Value* elu(Value* exponent, Value* alpha) {
    return belowZero(times(plus(of(Op::Exp, exponent), number(-1)), alpha));
  }
  Value* cosh() { return times(plus(of(Op::Exp, x_), of(Op::Exp, of(Op::Neg, x_))), number(0.5)); }
  Value* overSpace(Op reduction) {
    if (x_->rank() < 3) return nullptr;
    return b_.add(reduction, {x_, b_.ints(countingFrom(2, x_->rank() - 2))});
  }

  Value* gemm() {
    const Attributes& attrs = node_.attrs();
    if (x_->rank() != 2 || attrs.getFloat("alpha", 1) != 1 || attrs.getFloat("beta", 1) != 1)
      return nullptr;
    const auto factor = [&](int index, std::string_view flag) {
      Value* matrix = node_.operand(index);
      return attrs.getInt(flag) != 0 ? b_.transpose(matrix, {1, 0}) : matrix;
    };
    Value* product = b_.add(Op::MatMul, {factor(0, "transA"), factor(1, "transB")});
    return node_.operand(2) ? plus(product, node_.operand(2)) : product;
  }

  Builder& b_;
  const Node& node_;
  Value* x_;
};

}  // namespace

Value* formulaFor(Builder& b, const Node& node) {
  const Value* x = node.operand(0);
  if (!x || !isNumeric(x->dtype())) return nullptr;
  Formulas formulas(b, node);
  if (Value* result = formulas.ofAnyNumbers()) return result;
  return isFloat(x->dtype()) ? formulas.ofFloats() : nullptr;
}

}  // namespace cellfuse::onnx_writer
