#pragma once

#include <unordered_map>

#include "cells/algebra/normal_form.h"

// The surroundings of a value in an unrolled network.

namespace cellfuse::cells {

/// The values that follow from some states within one step. What lies further on may pass for an
/// input: a step's equations hold all the same.
class Cone {
 public:
  /// Enough for a step and for hundreds of small layers that read its state.
  static constexpr size_t kMostNodes = 2048;

  Cone(const Region& region, const Values& sources);

  bool has(const Value* value) const { return members_.contains(value); }
  /// The operators on the longest path from a source to this member.
  int distanceTo(const Value* member) const { return members_.at(member).operators; }
  NormalForm::Predicate predicate() const {
    return [this](const Value* value) { return has(value); };
  }
  /// The values that might be a next state, in each of the ways to see them as rows of `width`.
  std::vector<Rows> results(int64_t width) const;

  std::vector<Node*> nodes;  ///< In order.
  bool isCutOff = false;     ///< There are more.

 private:
  // How much lies between a state and a value, on the longest path.
  struct Depth {
    int operators = 0;
    int products = 0;
    int activations = 0;
    int gatings = 0;
    bool hasReduction = false;

    void passThrough(const Node& node);
    void reach(const Depth& other);
    bool fitsOneStep() const;
  };

  std::unordered_map<const Value*, Depth> members_;
};

bool isActivation(const Node& node);
/// Whether `value` is a rearranged, scaled or shifted activation, as a gate is.
bool isActivated(Value* value);
/// Whether `value`, or such a copy of it, is multiplied or leaves its region, as a state must.
bool isPassedOn(const Value* value);

/// `value` and what it is a rearranged, scaled or shifted copy of, the earliest first.
Values originsOf(Value* value);

}  // namespace cellfuse::cells
