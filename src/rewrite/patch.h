#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "rewrite/builder.h"

namespace cellfuse {

namespace detail {
/// A base of Patch, so that the region exists before the Builder that points into it.
struct PatchStaging {
  std::unique_ptr<Region> staging;
};
}  // namespace detail

/// An edit as a value: new nodes, and the values that they replace. The graph is untouched until
/// apply(), so a rule may give up at any point by dropping its patch.
///
/// Uses are edges, not names, so graph outputs and captures by nested regions follow by themselves.
class Patch : private detail::PatchStaging, public Builder {
 public:
  /// The new nodes go in front of `root` and inherit its location.
  explicit Patch(Node& root);

  /// Every use of `old`, except by the patch's own nodes, will use `replacement`. `old` is defined
  /// in the root's region, before or after the root.
  void replace(Value* old, Value* replacement);
  /// Replaces each of a node's results; a null entry is for a result that is unused.
  void replaceResults(const Node& node, const Values& replacements);

  /// Inserts the nodes, redirects the uses, restores the region's order if need be, and erases what
  /// is left dead. If a replacement depends on a user of what it replaces, nothing is changed.
  /// The nodes that are new or have new operands are appended to `touched`.
  Status apply(std::vector<Node*>* touched = nullptr) &&;

 private:
  bool keepsOrder() const;
  /// The region's nodes and the new ones in an order in which they can run, if there is one.
  std::optional<std::vector<Node*>> orderAfterwards() const;

  Node* root_;
  std::vector<std::pair<Value*, Value*>> replacements_;
};

/// The patch that replaces the root's only result with a value that exists already.
Patch replaceWith(Node& root, Value* replacement);

/// Erases `node` if it is unused, and then whatever that leaves unused.
void eraseIfDead(Node& node);

}  // namespace cellfuse
