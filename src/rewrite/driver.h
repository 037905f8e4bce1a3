#pragma once

#include <span>
#include <string_view>

#include "rewrite/patch.h"

namespace cellfuse {

/// Pattern, conditions, replacement. A rule only reads the graph, and returns noMatch() or a patch
/// that makes progress: the driver runs until no rule applies.
struct Rule {
  std::string_view name;
  /// The operators that the rule is tried on.
  bool (*triesOn)(Op);
  Result<Patch> (*rewrite)(Node& root);
};

/// For Rule::triesOn: `on<Op::Add, Op::Sub>`.
template <Op... Ops>
bool on(Op op) {
  return ((op == Ops) || ...);
}
inline bool onAny(Op /*op*/) { return true; }

/// Applies rules, in all regions, until none applies; the first that does wins. Types are inferred
/// again wherever operands change, and dead nodes go. Returns whether anything changed.
bool applyRules(Graph& graph, std::span<const Rule> rules);
/// The same for one rule, which may have state.
bool applyRule(Graph& graph, std::string_view name, bool (*triesOn)(Op),
               const std::function<Result<Patch>(Node&)>& rewrite);

}  // namespace cellfuse
