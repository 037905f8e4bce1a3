#include <algorithm>
#include <deque>
#include <unordered_set>

#include "ir/control_flow.h"
#include "ops/traits.h"
#include "ops/views.h"
#include "read/common/inputs.h"

namespace cellfuse {
namespace {

using Rank = std::optional<int>;

Rank knownRank(const Value* value, int plus = 0) {
  return value && value->rank() >= 0 ? Rank(value->rank() + plus) : std::nullopt;
}

Rank lengthOf(const Value* vector) {
  if (!vector || vector->rank() != 1 || !vector->shape()[0].isConstant()) return std::nullopt;
  return static_cast<int>(vector->shape()[0].value());
}

Rank listLength(const Ints& list, int plus = 0) {
  return list.empty() ? std::nullopt : Rank(static_cast<int>(list.size()) + plus);
}

Rank fromTable(std::initializer_list<int> ranks, int operand) {
  return operand < std::ssize(ranks) ? Rank(ranks.begin()[operand]) : std::nullopt;
}

Rank einsumRank(const Node& node, int operand) {
  const std::string equation = op::Product(node).equation();
  int term = 0;
  int letters = 0;
  for (const char c : equation.substr(0, equation.find('-'))) {
    if (c == ',') {
      ++term;
    } else if (term == operand) {
      if (c == '.') return std::nullopt;
      letters += c != ' ';
    }
  }
  return letters;
}

Rank commonRank(const Node& node) {
  for (const Value* operand : node.operands())
    if (const Rank rank = knownRank(operand)) return rank;
  return std::nullopt;
}

// The rank that an operator accepts for an operand, if there is only one.
Rank acceptedRank(const Node& node, int operand) {
  const bool first = operand == 0;
  switch (node.op()) {
    case Op::LSTM:
    case Op::GRU:
    case Op::RNN:
      return fromTable({3, 3, 3, 2, 1, 3, 3, 2}, operand);
    case Op::LstmCell:
    case Op::GruCell:
    case Op::RnnCell:
      return fromTable({3, 2, 2, 2}, operand);
    case Op::Hold:
      return fromTable({3, 2, 2}, operand);
    case Op::LengthMask:
      return fromTable({1, 0}, operand);
    case Op::Gemm:
      return fromTable({2, 2}, operand);
    case Op::Range:
      return 0;
    case Op::ConstantOfShape:
      return 1;
    case Op::Einsum:
      return einsumRank(node, operand);
    case Op::Transpose:
      return listLength(op::Transpose(node).statedPermutation());
    case Op::Concat:
    case Op::GatherElements:
    case Op::ScatterElements:
      return commonRank(node);
    case Op::Conv:
    case Op::ConvTranspose:
      return operand == 2 ? 1 : knownRank(node.operand(1 - operand));
    case Op::AveragePool:
    case Op::LpPool:
    case Op::MaxPool:
      return listLength(op::Sliding(node).kernelShape(), 2);
    case Op::Tile:
      return first ? lengthOf(node.operand(1)) : 1;
    case Op::Pad: {
      const Rank bounds =
          first && !op::Pad(node).axisList() ? lengthOf(op::Pad(node).pads()) : std::nullopt;
      return bounds ? Rank(*bounds / 2) : std::nullopt;
    }
    case Op::Reshape:
    case Op::Expand:
    case Op::ReverseSequence:
    case Op::Slice:
      return first ? std::nullopt : Rank(1);
    case Op::ListGet:
    case Op::ListSet:
      return operand == 1 ? Rank(0) : std::nullopt;
    default:
      return std::nullopt;
  }
}

// A value whose rank is that of the one in question, plus `offset`.
struct Derived {
  const Value* value;
  int offset;
};

// Broadcasting against vectors, like multiplying by a matrix, keeps every rank but the lowest ones.
// Nobody means a scalar to be an input where a bias is added to it, so those are left out.
bool keepsRank(const Node& node, int operand) {
  if (isElementwise(node.op()))
    return std::ranges::all_of(node.operands(), [&](const Value* other) {
      return !other || other == node.operand(operand) || other->rank() == 0 || other->rank() == 1;
    });
  if (operand != 0) return false;
  if (isReduction(node.op())) return op::Reduce(node).keepsAxes();
  switch (node.op()) {
    case Op::MatMul:
      return node.operand(1) && node.operand(1)->rank() == 2;
    case Op::BatchNormalization:
    case Op::Concat:
    case Op::CumSum:
    case Op::Dropout:
    case Op::Flip:
    case Op::Identity:
    case Op::InstanceNormalization:
    case Op::LayerNormalization:
    case Op::LogSoftmax:
    case Op::Pad:
    case Op::ReverseSequence:
    case Op::Slice:
    case Op::Softmax:
    case Op::Split:
    case Op::Transpose:
      return true;
    default:
      return false;
  }
}

// How many more axes a node's first result has than an operand.
Rank rankChange(const Node& node, int operand) {
  if (keepsRank(node, operand)) return 0;
  if (node.is(Op::Gather) && operand < 2) return knownRank(node.operand(1 - operand), -1);
  if (operand != 0) return std::nullopt;
  const Rank axes = lengthOf(node.operand(1));
  if (node.is(Op::Unsqueeze)) return axes;
  if (node.is(Op::Squeeze) || isReduction(node.op())) return axes > 0 ? Rank(-*axes) : std::nullopt;
  if (node.is(Op::ListFromTensor)) return -1;
  if (node.is(Op::ListGet)) return 0;
  return std::nullopt;
}

std::vector<Derived> derivedBy(const Use& use) {
  const Node& node = *use.user;
  if (node.is(Op::Loop)) {
    if (use.operand < 2) return {};
    return {{node.region().argument(use.operand), 0}};
  }
  if (node.is(Op::Scan)) {
    const bool isState = use.operand < std::ssize(ScanView(node).states);
    return {{node.region().argument(use.operand), isState ? 0 : -1}};
  }
  const Rank change = node.resultCount() > 0 ? rankChange(node, use.operand) : std::nullopt;
  if (!change) return {};
  if (!node.is(Op::Split)) return {{node.result(), *change}};
  std::vector<Derived> parts;
  for (const Value* part : node.results()) parts.push_back({part, 0});
  return parts;
}

}  // namespace

std::optional<int> demandedRank(const Value* value) {
  std::deque<Derived> pending{{value, 0}};
  std::unordered_set<const Value*> seen{value};
  for (; !pending.empty(); pending.pop_front()) {
    const Derived current = pending.front();
    for (const Use& use : current.value->uses()) {
      const Rank accepted = acceptedRank(*use.user, use.operand);
      if (accepted && *accepted >= current.offset) return *accepted - current.offset;
      for (const Derived& next : derivedBy(use))
        if (seen.insert(next.value).second)
          pending.push_back({next.value, current.offset + next.offset});
    }
  }
  return std::nullopt;
}

}  // namespace cellfuse
