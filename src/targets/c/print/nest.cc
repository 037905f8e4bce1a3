#include "targets/c/print/nest.h"

#include <algorithm>
#include <cmath>

#include "targets/c/print/expressions.h"

namespace cellfuse::c_writer {
namespace {

using InstructionKind = Instruction::Kind;
constexpr int kNoAxis = -1;
// A shorter axis leaves most lanes idle.
constexpr int64_t kFewestLanes = 4;
// Rounding errors grow with the terms of one sum, so longer ones are summed in blocks of so many,
// and so are the blocks.
constexpr int64_t kTermsInBlock = 512;

class NestPrinter {
 public:
  /// `pointer`, if not empty, stands for every buffer.
  NestPrinter(Nest nest, Program& program, Code& code, std::string pointer = {})
      : nest_(std::move(nest)), program_(program), code_(code), pointer_(std::move(pointer)) {
    const Array& all = nest_.assignment;
    const int kept = all.rank() - nest_.reducedAxes;
    isReduction_ = nest_.reducedAxes > 0;
    const Array joined = all.coalesced(kept, all.rank());
    nest_.reducedAxes = joined.rank() - kept;
    nest_.assignment = joined.coalesced(0, kept);
    kept_ = rank() - nest_.reducedAxes;
    isComputed_ = nest_.computed();
    chooseVectorAxis();
  }

  void print() {
    const Dims& sizes = nest_.assignment.sizes();
    const Dim terms = Shape(Dims(sizes.begin() + kept_, sizes.end())).elementCount();
    const bool mayBeLong =
        nest_.reduction == Op::Add && isFloat(dtype()) && !provenAtMost(terms, kTermsInBlock);
    if (!mayBeLong || terms.isConstant() || !terms.isKnown()) return printLoops(mayBeLong);
    // Blocks would slow a short sum down.
    code_.open(fmt::format("if ({} <= {})", text(terms), kTermsInBlock));
    printLoops(/*inBlocks=*/false);
    code_.openElse();
    printLoops(/*inBlocks=*/true);
    code_.close();
  }

 private:
  const std::vector<Instruction>& all() const { return nest_.assignment.instructions(); }
  int rank() const { return nest_.assignment.rank(); }
  DType dtype() const { return nest_.target().dtype; }
  std::string text(const Dim& size) { return program_.sizes.text(size); }

  // Which instructions differ from lane to lane.
  std::vector<bool> varyingAlong(int axis) const {
    std::vector<bool> varies;
    for (const Instruction& one : all())
      varies.push_back((axis != kNoAxis && one.hasAddress() && !one.address.strides[axis].is(0)) ||
                       std::ranges::any_of(one.operands, [&](int i) { return varies[i]; }));
    return varies;
  }

  bool hasVectorForm(const Instruction& one, const std::vector<bool>& varies) const {
    if (one.kind == InstructionKind::Load)
      return one.dtype == DType::F32 &&
             std::ranges::none_of(one.operands, [&](int i) { return varies[i]; });
    return one.kind == InstructionKind::Apply &&
           !vectorExpression(one.op, all()[one.operands.back()].dtype, one.dtype, Strings(3))
                .empty();
  }

  // Positive if vectors along `axis` are better than none.
  int gainAlong(int axis) const {
    const std::vector<bool> varies = varyingAlong(axis);
    const bool isKept = axis < kept_;
    if (dtype() != DType::F32 || provenAtMost(nest_.assignment.sizes()[axis], 1) ||
        (isKept ? nest_.target().address.strides[axis].is(0) : nest_.reduction == Op::Mul))
      return 0;
    int gain = 0;
    for (int i = 0; i + 1 < std::ssize(all()); ++i) {
      const Instruction& one = all()[i];
      if (!varies[i]) continue;
      if (!hasVectorForm(one, varies)) return 0;
      if (one.kind == InstructionKind::Apply) {
        gain += isCostly(one.op) ? 8 : 1;
      } else {
        const bool isWhole = !provenAtMost(nest_.assignment.sizes()[axis], kFewestLanes - 1);
        gain += isWhole && one.address.strides[axis].is(1) ? (isComputed_[i] ? 2 : 1) : -2;
      }
    }
    return gain;
  }

  // Serial work may take vectors only where an address is data, as a scatter's is. The lanes then
  // are the neighbours behind one address.
  void chooseVectorAxis() {
    const bool isSerial = nest_.order == Nest::Order::Serial;
    int best = 0;
    for (int axis = rank(); axis-- > 0;) {
      if (isSerial && (axis + 1 < rank() || nest_.target().operands.empty())) break;
      if (const int gain = gainAlong(axis); gain > best) {
        best = gain;
        vectorAxis_ = axis;
      }
    }
    if (vectorAxis_ != kNoAxis) {
      const int innermost = (vectorAxis_ < kept_ ? kept_ : rank()) - 1;
      nest_.assignment = nest_.assignment.withAxisMoved(vectorAxis_, innermost);
      vectorAxis_ = innermost;
    }
    varies_ = varyingAlong(vectorAxis_);
  }

  // A part goes from `first` to `end`, which the code has declared.
  void openLoop(int axis, bool isPart = false) {
    const std::string size = text(nest_.assignment.sizes()[axis]);
    const std::string head = fmt::format("for (cf_size i{0} = {1}; i{0} < {2}", axis,
                                         isPart ? "first" : "0", isPart ? "end" : size);
    if (axis != vectorAxis_) return code_.open(fmt::format("{}; ++i{})", head, axis));
    code_.open(fmt::format("{}; i{} += CF_LANES)", head, axis));
    code_.add(fmt::format("const cf_size lanes = cf_lanes_at(i{}, {});", axis, size));
  }

  std::string offsetOf(const Instruction& one) {
    std::string sum = one.address.offset.is(0) ? "" : text(one.address.offset);
    const auto addTerm = [&](const std::string& factor, const Dim& stride) {
      if (stride.is(0)) return;
      sum += sum.empty() ? factor : " + " + factor;
      if (!stride.is(1)) sum += " * " + program_.sizes.factorText(stride);
    };
    for (int axis = 0; axis < rank(); ++axis)
      addTerm(fmt::format("i{}", axis), one.address.strides[axis]);
    for (size_t i = 0; i < one.operands.size(); ++i)
      addTerm(fmt::format("v{}", one.operands[i]), one.scales[i]);
    return sum.empty() ? "0" : sum;
  }

  std::string elementOf(const Instruction& load) {
    return fmt::format("{}[{}]", pointer_.empty() ? program_.buffers[load.buffer].name : pointer_,
                       offsetOf(load));
  }

  // The arguments of cf_load() or cf_store().
  std::string lanesOf(const Instruction& load) {
    return fmt::format("&{}, {}, lanes", elementOf(load), text(load.address.strides[vectorAxis_]));
  }

  // Compilers warn about some comparisons with an integer literal, so only floats stand as they
  // are.
  static bool isLiteral(const Instruction& one) {
    return one.kind == InstructionKind::Constant && one.dtype == DType::F32 &&
           !std::signbit(one.constant.doubleAt(0));
  }

  std::string operand(int index, bool asVector) const {
    const Instruction& one = all()[index];
    std::string name = isLiteral(one) ? literalOf(one.constant) : fmt::format("v{}", index);
    if (!asVector || varies_[index]) return name;
    return one.dtype == DType::Bool ? fmt::format("(cf_splat((float){}) > cf_splat(0.0f))", name)
                                    : fmt::format("cf_splat({})", name);
  }

  std::string expressionOf(int index) {
    const Instruction& one = all()[index];
    Strings operands;
    for (const int earlier : one.operands) operands.push_back(operand(earlier, varies_[index]));
    switch (one.kind) {
      case InstructionKind::Load:
        return varies_[index] ? fmt::format("cf_load({})", lanesOf(one)) : elementOf(one);
      case InstructionKind::Position:
        return offsetOf(one);
      case InstructionKind::Constant:
        return literalOf(one.constant);
      case InstructionKind::Index:
        return fmt::format("cf_index({}, {}, &m->error)", operands[0], text(one.scales[0]));
      case InstructionKind::Apply:
        break;
    }
    const DType from = all()[one.operands.back()].dtype;
    // Compilers warn about an integer that is compared with itself, too.
    if (!isFloat(from) && operands.size() == 2 && operands[0] == operands[1] && !varies_[index])
      operands[1] = fmt::format("({})({} + 0)", typeNameOf(from), operands[1]);
    return (varies_[index] ? vectorExpression : scalarExpression)(one.op, from, one.dtype,
                                                                  operands);
  }

  void printInstructions() {
    for (int i = 0; i < std::ssize(all()); ++i) {
      const Instruction& one = all()[i];
      if (!isComputed_[i] || isLiteral(one)) continue;
      const std::string_view type = one.kind == InstructionKind::Index ? "cf_size"
                                    : !varies_[i]                      ? typeNameOf(one.dtype)
                                    : one.dtype == DType::Bool         ? "cf_mask"
                                                                       : "cf_vec";
      code_.add(fmt::format("{} v{} = {};", type, i, expressionOf(i)));
      // It is checked even where it picks from an axis of one position.
      if (one.kind == InstructionKind::Index && isIdle(i)) code_.add(fmt::format("(void)v{};", i));
    }
  }

  bool isIdle(int index) const {
    return std::ranges::any_of(all(), [&](const Instruction& user) {
      const auto place = std::ranges::find(user.operands, index);
      return place != user.operands.end() && user.scales[place - user.operands.begin()].is(0);
    });
  }

  void printStore(const std::string& value) {
    if (vectorAxis_ != kNoAxis && vectorAxis_ < kept_)
      return code_.add(fmt::format("cf_store({}, {});", lanesOf(nest_.target()), value));
    code_.add(fmt::format("{} = {};", elementOf(nest_.target()), value));
  }

  std::string blockLength() const {
    return fmt::format("{}{}", kTermsInBlock, vectorAxis_ >= kept_ ? " * CF_LANES" : "");
  }

  // The innermost loop runs in parts, so that it has nothing to count itself.
  void openParts() {
    const std::string size = text(nest_.assignment.sizes().back());
    code_.open(fmt::format("for (cf_size first = 0, end; first < {}; first = end)", size));
    code_.add(fmt::format("end = first + cf_min({} - first, {});", size, blockLength()));
  }

  void closeParts(const std::string& zero) {
    code_.add(fmt::format("if ((terms += end - first) < {}) continue;", blockLength()));
    code_.add(fmt::format("blocks += total;\ntotal = {};\nterms = 0;", zero));
    code_.add(fmt::format("if (++block_count % {} != 0) continue;", kTermsInBlock));
    code_.add(fmt::format("earlier += blocks;\nblocks = {};", zero));
    code_.close();
  }

  void printReduction(bool inBlocks) {
    const Op op = nest_.reduction;
    const bool isVector = vectorAxis_ != kNoAxis;
    const std::string identity = identityOf(op, dtype());
    const std::string start = isVector ? fmt::format("cf_splat({})", identity) : identity;
    code_.add(fmt::format("{} total = {}{};", isVector ? "cf_vec" : typeNameOf(dtype()), start,
                          inBlocks ? ", blocks = total, earlier = total" : ""));
    if (inBlocks) code_.add("cf_size terms = 0, block_count = 0;");
    for (int axis = kept_; axis < rank(); ++axis) {
      const bool isPart = inBlocks && axis + 1 == rank();
      if (isPart) openParts();
      openLoop(axis, isPart);
    }
    printInstructions();
    std::string term = operand(nest_.valueIndex(), isVector);
    if (vectorAxis_ >= kept_) term = fmt::format("cf_filled_up({}, lanes, {})", term, identity);
    code_.add(fmt::format("total = {};", (isVector ? vectorExpression : scalarExpression)(
                                             op, dtype(), dtype(), {"total", term})));
    for (int axis = rank(); axis-- > kept_;) {
      code_.close();
      if (inBlocks && axis + 1 == rank()) closeParts(start);
    }
    if (inBlocks) code_.add("if (block_count > 0) total += blocks + earlier;");
    printStore(vectorAxis_ < kept_ ? "total"
               : op == Op::Add     ? "cf_sum_of_lanes(total)"
               : op == Op::Max     ? "cf_largest_lane(total)"
                                   : "cf_smallest_lane(total)");
  }

  void printLoops(bool inBlocks) {
    if (kept_ == 0) code_.open("");
    for (int axis = 0; axis < kept_; ++axis) openLoop(axis);
    if (isReduction_) {
      printReduction(inBlocks);
    } else {
      printInstructions();
      printStore(operand(nest_.valueIndex(), vectorAxis_ != kNoAxis));
    }
    for (int axis = 0; axis < std::max(kept_, 1); ++axis) code_.close();
  }

  Nest nest_;
  Program& program_;
  Code& code_;
  std::string pointer_;
  bool isReduction_ = false;
  /// The number of axes that are not reduced.
  int kept_ = 0;
  int vectorAxis_ = kNoAxis;
  std::vector<bool> isComputed_;
  std::vector<bool> varies_;
};

}  // namespace

void printNest(const Nest& nest, Program& program, Code& code) {
  NestPrinter(nest, program, code).print();
}

void printFinish(const Nest& nest, Program& program, Code& code) {
  Nest tile = nest;
  const Dim count = nest.assignment.count();
  // Every address is that of the element at hand, so the whole is one axis.
  tile.assignment = nest.assignment.reshaped({count}).value().unfolded(
      0, {Dim::symbol("rows"), Dim::symbol("columns")}, {Dim::symbol("y_row"), 1});
  NestPrinter(tile, program, code, "y").print();
}

}  // namespace cellfuse::c_writer
