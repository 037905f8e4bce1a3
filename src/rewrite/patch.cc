#include "rewrite/patch.h"

#include <algorithm>
#include <unordered_map>

#include "ir/walk.h"
#include "ops/query.h"

namespace cellfuse {
namespace {

// Visits nodes depth first, without recursion, and lists each after the ones that it needs.
// Returns nothing if they need each other in a circle.
template <class Needs>
std::optional<std::vector<Node*>> inOrderOfNeed(const std::vector<Node*>& roots, Needs needsOf) {
  enum class Mark : uint8_t { Unseen, Open, Done };
  std::unordered_map<const Node*, Mark> marks;
  std::vector<Node*> order;
  std::vector<std::pair<Node*, bool>> pending;
  for (auto root = roots.rbegin(); root != roots.rend(); ++root) pending.emplace_back(*root, false);
  while (!pending.empty()) {
    const auto [node, isLeaving] = pending.back();
    pending.pop_back();
    Mark& mark = marks[node];
    if (isLeaving) {
      mark = Mark::Done;
      order.push_back(node);
    } else if (mark == Mark::Open) {
      return std::nullopt;
    } else if (mark == Mark::Unseen) {
      mark = Mark::Open;
      pending.emplace_back(node, true);
      const std::vector<Node*> needs = needsOf(*node);
      for (auto need = needs.rbegin(); need != needs.rend(); ++need)
        pending.emplace_back(*need, false);
    }
  }
  return order;
}

}  // namespace

Patch::Patch(Node& root)
    : PatchStaging{std::make_unique<Region>(root.graph())},
      Builder(*staging, root.loc()),
      root_(&root) {}

void Patch::replace(Value* old, Value* replacement) {
  CF_ASSERT(replacement && old->region() == root_->parent());
  if (old != replacement) replacements_.emplace_back(old, replacement);
}

void Patch::replaceResults(const Node& node, const Values& replacements) {
  for (Value* result : node.results())
    if (result->isUsed()) replace(result, replacements.at(result->index()));
}

// The usual case needs no search: all that is new can go in front of the root.
bool Patch::keepsOrder() const {
  const auto isReady = [&](const Value* value) {
    return value->region() == staging.get() || dominates(value, *root_);
  };
  for (const auto& [old, replacement] : replacements_) {
    if (!isReady(replacement) || !old->producer() || old->producer()->isBefore(*root_))
      return false;
  }
  return std::ranges::all_of(capturesOf(*staging), isReady);
}

std::optional<std::vector<Node*>> Patch::orderAfterwards() const {
  Region& home = *root_->parent();
  ValueMap redirected;
  for (const auto& [old, replacement] : replacements_) redirected.set(old, replacement);
  std::vector<Node*> all = home.nodes();
  const std::vector<Node*> added = staging->nodes();
  all.insert(std::ranges::find(all, root_), added.begin(), added.end());
  return inOrderOfNeed(all, [&](const Node& node) {
    std::vector<Node*> needs;
    for (Value* input : inputsOf(node)) {
      const Value* source = node.parent() == &home ? redirected(input) : input;
      if (source->producer() && (source->region() == &home || source->region() == staging.get()))
        needs.push_back(source->producer());
    }
    return needs;
  });
}

Status Patch::apply(std::vector<Node*>* touched) && {
  Region& home = *root_->parent();
  std::optional<std::vector<Node*>> order;
  if (!keepsOrder()) {
    order = orderAfterwards();
    if (!order) return refuse(Reason::Internal, root_->loc(), "a rewrite would make a cycle");
  }

  std::vector<std::pair<Use, Value*>> redirections;
  for (const auto& [old, replacement] : replacements_) {
    for (const Use& use : old->uses())
      if (ancestorIn(*use.user, home)) redirections.emplace_back(use, replacement);
    if (replacement->name.empty() && !replacement->constant()) replacement->name = old->name;
    if (replacement->region() == staging.get() && old->producer() && old->producer()->remark)
      replacement->producer()->remark = old->producer()->remark;
  }
  std::vector<Node*> added = staging->nodes();
  for (Node* node : added) node->moveBefore(*root_);
  for (const auto& [use, replacement] : redirections)
    use.user->setOperand(use.operand, replacement);
  if (order)
    for (Node* node : *order) node->moveBefore(home.terminator());

  if (touched) {
    touched->insert(touched->end(), added.begin(), added.end());
    for (const auto& redirection : redirections) touched->push_back(redirection.first.user);
  }
  for (const auto& replaced : replacements_) added.push_back(replaced.first->producer());
  for (Node* node : added)
    if (node) eraseIfDead(*node);
  return ok();
}

Patch replaceWith(Node& root, Value* replacement) {
  Patch patch(root);
  patch.replace(root.result(), replacement);
  return patch;
}

void eraseIfDead(Node& node) {
  for (std::vector<Node*> pending{&node}; !pending.empty();) {
    Node* current = pending.back();
    pending.pop_back();
    if (current->isErased() || current->is(Op::Yield) || current->isUsed()) continue;
    for (const Value* input : inputsOf(*current))
      if (input->producer()) pending.push_back(input->producer());
    current->erase();
  }
}

}  // namespace cellfuse
