#pragma once

#include <functional>
#include <unordered_set>

#include "read/cntk/network.h"

namespace cellfuse::cntk {

using Functions = std::vector<const Function*>;
using VariableSet = std::unordered_set<const Variable*>;

/// One primitive, or all that depend on each other.
struct Group {
  Functions functions;
  bool isCycle = false;
};

/// The primitives that `wanted` are computed from, each group after those that it reads. The search
/// stops at what `isGiven` accepts. All variables here are sources.
std::vector<Group> schedule(const Variables& wanted,
                            const std::function<bool(const Variable*)>& isGiven);

/// `wanted`, and the variables that those primitives read.
VariableSet variablesBehind(const Variables& wanted, const VariableSet& given = {});

}  // namespace cellfuse::cntk
