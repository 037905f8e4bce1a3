#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "cells/algebra/contraction.h"
#include "cells/algebra/expr.h"
#include "cells/algebra/rows.h"

namespace cellfuse::cells {

/// A row as neighbouring ranges of columns, as a Concat leaves it.
using Ranges = std::vector<Expr>;

/// Evaluates values of the IR symbolically. Whatever does not depend on a state is an input, except
/// that a product with constant weights is followed to its operand, and a gate to its argument.
class NormalForm {
 public:
  using Predicate = std::function<bool(const Value*)>;

  /// The most operators in a row that one evaluation goes through. Far more than any cell needs.
  static constexpr int kDeepest = 160;

  NormalForm(Atoms& atoms, Predicate dependsOnState)
      : atoms_(atoms), dependsOnState_(std::move(dependsOnState)) {}

  /// Follows an input through its pieces and Concats too, with or without a product behind, and
  /// perhaps through its scales.
  void followAffineInputs(bool throughScales) {
    followsAffineInputs_ = true;
    followsScales_ = throughScales;
  }
  void bind(const Rows& rows, Expr expr);
  /// Binds `rows` to the next input's leaf.
  Expr addInput(const Rows& rows);

  /// Refuses, with the node that stands in the way, what has no normal form.
  Result<Expr> of(const Rows& rows);
  Result<Ranges> rangesOf(const Rows& rows) { return evaluate(rows, false); }

  /// By the number of their leaves, which is the order in which they were met.
  const std::vector<Rows>& inputs() const { return inputs_; }
  /// Whether the evaluation went on through `value`.
  bool isExpanded(const Value* value) const { return expanded_.contains(value); }

 private:
  struct Key {
    uint32_t value;
    Ints axes;
    bool isFactor;
    auto operator<=>(const Key&) const = default;
  };

  /// Ways of reading that most steps do not need. An evaluation that finds the need starts again.
  struct Modes {
    /// An activation of the inputs alone scales the state, so such activations are no inputs.
    bool followsGates = false;
    /// The step computes its sums block by block, so those are joined before they go on.
    bool joinsBlocks = false;
    bool operator==(const Modes&) const = default;
  };

  Result<Expr> asOneRange(const Rows& rows);
  // `isFactor`: the value is on its way into a product, so an input needs no further search.
  Result<Ranges> evaluate(const Rows& rows, bool isFactor);
  Result<Ranges> classify(const Rows& rows, bool isFactor);
  Result<Ranges> input(const Rows& rows, bool isFactor);
  Result<Ranges> expandInput(const Rows& rows, bool isFactor);
  Result<Ranges> expand(const Rows& rows, bool isFactor);
  Result<Ranges> broadcastOperand(const Rows& result, int index, bool isFactor);
  Result<Ranges> arithmetic(const Rows& rows, bool isFactor);
  Result<Ranges> activation(const Rows& rows);
  Result<Ranges> normalization(const Rows& rows, bool isFactor);
  Result<Ranges> reshaped(const Rows& rows, bool isFactor);
  Result<Ranges> rearranged(const Rows& rows, bool isFactor);
  Result<Ranges> padded(const Rows& rows, bool isFactor);
  /// A Where whose two sides are equal, or whose condition is a constant.
  Result<Ranges> chosen(const Rows& rows, bool isFactor);
  Result<Ranges> summed(const Rows& rows, bool isFactor);
  Result<Ranges> averaged(const Rows& rows);
  Result<Ranges> raised(const Rows& rows);
  Result<Ranges> layerNormalized(const Rows& rows);
  Result<Ranges> product(const Rows& rows);
  Result<Ranges> convolved(const Rows& rows);
  /// A product that is spelled as a Mul and a ReduceSum along `axis`.
  Result<Ranges> weightedSum(const Rows& rows, int64_t axis);
  Result<Ranges> contracted(const Rows& rows, const Rows& data,
                            const std::optional<Contraction>& contraction);
  Result<Ranges> cellStep(const Rows& rows);

  /// The rows of an operand that `rows` are computed from. `mayShare`: it may be broadcast over
  /// them.
  static Result<Rows> rowsBefore(const Rows& rows, int operand, bool mayShare = false);
  /// One row of `rows`, filled with `first` and the numbers after it.
  static Tensor columnNumbers(const Rows& rows, int64_t first);
  Ranges gather(const Ranges& ranges, const Ints& columns);
  Ranges combine(const Ranges& a, const Ranges& b, Expr (*operation)(const Expr&, const Expr&));
  Ranges joined(Ranges ranges);
  Expr map(const Ranges& ranges, const Block& block);

  Atoms& atoms_;
  Predicate dependsOnState_;
  std::unordered_map<const Value*, std::pair<Ints, Expr>> bound_;
  std::vector<Rows> inputs_;
  std::map<Key, Result<Ranges>> known_;
  /// What the present call of of() has added to `known_`.
  std::vector<Key> recent_;
  std::unordered_set<const Value*> expanded_;
  Modes modes_;
  int depth_ = 0;
  bool isSearchingInput_ = false;
  bool followsAffineInputs_ = false;
  bool followsScales_ = false;
};

/// The refusal for a node that no cell has.
Refusal notInCells(const Node& node, std::string_view what = "has no place in an LSTM, GRU or RNN");

}  // namespace cellfuse::cells
