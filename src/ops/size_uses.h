#pragma once

#include <map>
#include <set>

#include "ir/graph.h"

namespace cellfuse {

/// What a graph does along its axes of open size, by the axis map. Symbols whose axes line up in
/// some operator form a group, such as the batches of all inputs.
class SizeUses {
 public:
  struct Group {
    /// An operator mixes the positions, other than by reducing them all.
    bool isMixed = false;
    /// A loop, a recurrent layer or a window walks along them.
    bool isWalked = false;
    /// The size that an operator holds the axis to.
    std::optional<int64_t> requiredSize;
    /// An operator's types or branch depend on the size in some other way. That may also be due to
    /// another open size.
    bool isInDoubt = false;
  };

  /// The graph must be inferred.
  explicit SizeUses(const Graph& graph);

  /// The same for all symbols of a group.
  std::string leaderOf(const std::string& symbol) const { return leaderIn(groups_, symbol); }
  /// The same for all symbols that an operator needs to be equal. Elsewhere one may be 1.
  std::string twinOf(const std::string& symbol) const { return leaderIn(twins_, symbol); }
  Group groupOf(const std::string& symbol) const;

 private:
  using Parents = std::map<std::string, std::string>;

  static std::string leaderIn(const Parents& parents, std::string symbol);
  void meet(const Dim& a, const Dim& b, bool mustBeEqual);
  void mark(const Dim& size, bool Group::* fact);
  void visitControlFlow(const Node& node);
  void visitAxis(const Node& node, int operand, int axis);
  void visit(const Node& node);

  Parents groups_;
  Parents twins_;
  std::map<std::string, Group> facts_;  ///< By leader.
};

}  // namespace cellfuse
