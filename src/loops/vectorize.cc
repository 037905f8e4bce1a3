#include "loops/vectorize.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ir/query.h"
#include "ir/slice.h"

namespace cellfuse {
namespace {

class Vectorizer {
 public:
  Vectorizer(Builder& b, const Node& node, const std::vector<StepOperand>& operands)
      : b_(b), node_(node), operands_(operands), attrs_(node.attrs()) {
    for (const StepOperand& operand : operands) values_.push_back(operand.value);
  }

  // Empty if there is no such form.
  Values run() {
    const auto isRanked = [](const Value* v) {
      return !v || (v->type().isTensor() && v->rank() >= 0);
    };
    if (!std::ranges::all_of(node_.operands(), isRanked) || !isRanked(node_.result()) ||
        !std::ranges::all_of(values_, isRanked) || !isDeterministic(node_))
      return {};
    if (isElementwise(node_.op())) return elementwise();
    switch (node_.op()) {
        // clang-format off
      case Op::Concat: return concat();
      case Op::Einsum: return einsum();
      case Op::Gather: return gather();
      case Op::Gemm: return gemm();
      case Op::MatMul: return matMul();
      default: return variesOnly(0) ? withFixedParameters() : Values();
        // clang-format on
    }
  }

 private:
  bool varies(size_t index) const { return index < operands_.size() && operands_[index].varies; }
  bool variesOnly(size_t index) const {
    return varies(index) && std::ranges::count_if(operands_, &StepOperand::varies) == 1;
  }
  int rankOf(int index) const { return node_.operand(index)->rank(); }
  Values emit() { return b_.addMany(node_.op(), values_, node_.resultCount(), attrs_); }

  // Puts unit axes behind the steps, so that a step's value broadcasts as one of `rank` axes.
  Value* widened(int index, int rank) {
    return varies(index) ? b_.unsqueeze(values_[index], countingFrom(1, rank - rankOf(index)))
                         : values_[index];
  }

  Values elementwise() {
    if (node_.is(Op::Clip)) return variesOnly(0) ? emit() : Values();
    if (node_.is(Op::PRelu) && !varies(0)) return {};
    for (int i = 0; i < node_.operandCount(); ++i) values_[i] = widened(i, node_.result()->rank());
    return emit();
  }

  Values concat() {
    Value* count = b_.sizeOf(std::ranges::find_if(operands_, &StepOperand::varies)->value, 0);
    for (size_t i = 0; i < values_.size(); ++i)
      if (!varies(i)) values_[i] = b_.repeat(values_[i], count);
    return alongAxis(0);
  }

  Values gather() {
    const std::optional<int> axis = axisOf(node_);
    if (variesOnly(0)) return alongAxis(0);
    if (!variesOnly(1) || !axis) return {};
    return {b_.moveAxis(emit().front(), *axis, 0)};
  }

  Values matMul() {
    if (variesOnly(0) && rankOf(1) <= 2) return emit();
    if (variesOnly(1) && rankOf(0) == 2 && rankOf(1) == 1)
      return {b_.add(Op::MatMul, {values_[1], b_.transpose(values_[0], {1, 0})})};
    if (rankOf(0) < 2 || rankOf(1) < 2) return {};
    for (const int i : {0, 1}) values_[i] = widened(i, node_.result()->rank());
    return emit();
  }

  Values gemm() {
    if (!isFloat(node_.result()->dtype()) || rankOf(0) != 2 || rankOf(1) != 2) return {};
    // Runtimes do not read a C that counts for nothing, so its NaNs do not spread.
    const bool addsC = node_.operand(2) && attrs_.getFloat("beta", 1) != 0;
    if (!addsC && !varies(0) && !varies(1)) return {};
    const auto factor = [&](int index, std::string_view transposed) {
      const int rank = values_[index]->rank();
      return attrs_.getInt(transposed) != 0 ? b_.moveAxis(values_[index], rank - 1, rank - 2)
                                            : values_[index];
    };
    const auto times = [&](Value* x, std::string_view name) {
      const float scale = attrs_.getFloat(name, 1);
      return scale == 1 ? x : b_.add(Op::Mul, {x, b_.scalar(x->dtype(), scale)});
    };
    Value* product = times(b_.add(Op::MatMul, {factor(0, "transA"), factor(1, "transB")}), "alpha");
    return {addsC ? b_.add(Op::Add, {product, times(widened(2, 2), "beta")}) : product};
  }

  Values einsum() {
    std::vector<int> ranks;
    for (const Value* operand : node_.operands()) ranks.push_back(operand->rank());
    const std::optional<EinsumLabels> labels = parseEinsum(attrs_.getString("equation"), ranks);
    if (!labels) return {};
    std::string equation;
    for (size_t i = 0; i < ranks.size(); ++i)
      equation += (i > 0 ? "," : "") + std::string(varies(i) ? "#" : "") + labels->operands[i];
    equation += "->#" + labels->result;
    // The steps, and the axes of an ellipsis, take letters that are still free.
    char letter = 'a';
    for (const char label : std::string_view("#0123456789")) {
      if (equation.find(label) == std::string::npos) continue;
      while (equation.find(letter) != std::string::npos) ++letter;
      if (letter > 'z') return {};
      std::ranges::replace(equation, label, letter);
    }
    attrs_.set("equation", equation);
    return emit();
  }

  Values alongAxis(int64_t otherwise) {
    const std::optional<int> axis = axisOf(node_, otherwise);
    if (!axis) return {};
    attrs_.set("axis", *axis + 1);
    return emit();
  }

  Values alongAxes(size_t index, std::optional<Ints> axes) {
    if (!axes || axes->empty()) return {};
    for (int64_t& axis : *axes) ++axis;
    values_.resize(std::max(values_.size(), index + 1));
    values_[index] =
        b_.cast(b_.ints(*axes), node_.is(Op::Slice) ? values_[1]->dtype() : DType::I64);
    return emit();
  }

  Values withLeadingEntry(int64_t entry) {
    values_[1] = b_.shapeFrom({b_.ints({entry}), values_[1]});
    return emit();
  }

  // For operators that treat axis 0 as a batch: the steps join it.
  Values inOneBatch() {
    if (rankOf(0) < 2 || std::any_of(node_.results().begin() + 1, node_.results().end(),
                                     [](const Value* v) { return v->isUsed(); }))
      return {};
    Values sizes{b_.sizeOf(values_[0], 0), b_.sizeOf(values_[0], 1)};
    values_[0] = b_.mergeAxes(values_[0], 0);
    Values results = emit();
    for (int axis = 1; axis < node_.result()->rank(); ++axis)
      sizes.push_back(b_.sizeOf(results[0], axis));
    results[0] = b_.add(Op::Reshape, {results[0], b_.shapeFrom(sizes)});
    return results;
  }

  Values withFixedParameters() {
    const int rank = rankOf(0);
    if (isReduction(node_.op())) {
      if (!node_.operand(1) && attrs_.getInt("noop_with_empty_axes") != 0) return {};
      return alongAxes(
          1, node_.operand(1) ? constantAxes(node_.operand(1), rank) : countingFrom(0, rank));
    }
    switch (node_.op()) {
      case Op::ArgMax:
      case Op::ArgMin:
      case Op::Flip:
      case Op::Split:
        return alongAxis(0);
      case Op::Hardmax:
      case Op::LayerNormalization:
      case Op::LogSoftmax:
      case Op::LpNormalization:
      case Op::RMSNormalization:
      case Op::Softmax:
      case Op::TopK:
        return alongAxis(-1);
      case Op::OneHot:
        if (attrs_.getInt("axis", -1) >= 0) attrs_.set("axis", attrs_.getInt("axis") + 1);
        return emit();
      case Op::Squeeze:
        return alongAxes(1, constantAxes(node_.operand(1), rank));
      case Op::Unsqueeze:
        return alongAxes(1, constantAxes(node_.operand(1), node_.result()->rank()));
      case Op::Slice:
        return alongAxes(3, slicedAxes(node_));
      case Op::Transpose: {
        Ints perm{0};
        for (const int64_t axis : permutationOf(node_)) perm.push_back(axis + 1);
        return std::ssize(perm) == rank + 1 ? Values{b_.transpose(values_[0], perm)} : Values();
      }
      case Op::Reshape:
        if (attrs_.getInt("allowzero") == 0) return withLeadingEntry(0);
        values_[1] = b_.shapeFrom({b_.sizeOf(values_[0], 0), values_[1]});
        return emit();
      case Op::Flatten: {
        if (axisOf(node_, 1) != 1) return {};
        return {b_.reshape(values_[0], {0, 0, -1})};
      }
      case Op::Tile:
        return withLeadingEntry(1);
      case Op::Expand:
        values_[0] = widened(0, node_.result()->rank());
        return emit();
      case Op::BatchNormalization:
        return attrs_.getInt("training_mode") == 0 ? inOneBatch() : Values();
      case Op::AveragePool:
      case Op::Conv:
      case Op::ConvTranspose:
      case Op::GlobalAveragePool:
      case Op::GlobalMaxPool:
      case Op::InstanceNormalization:
      case Op::MaxPool:
        return inOneBatch();
      default:
        return {};
    }
  }

  Builder& b_;
  const Node& node_;
  const std::vector<StepOperand>& operands_;
  Attributes attrs_;
  Values values_;
};

}  // namespace

Result<Values> vectorize(Builder& b, const Node& node, const std::vector<StepOperand>& operands) {
  if (!node.regions().empty() || node.resultCount() == 0) return noMatch();
  const Location outer = b.loc();
  b.setLoc(node.loc());
  Values results = Vectorizer(b, node, operands).run();
  b.setLoc(outer);
  if (results.empty()) return noMatch();
  return results;
}

}  // namespace cellfuse
