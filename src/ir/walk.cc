#include "ir/walk.h"

#include <algorithm>

namespace cellfuse {
namespace {

void collectCaptures(const Region& inner, const Region& region,
                     std::unordered_set<const Value*>& seen, Values& captures) {
  for (const Node* node = inner.front(); node; node = node->next()) {
    for (Value* operand : node->operands()) {
      if (!operand || operand->constant() || isDefinedIn(operand, region)) continue;
      if (seen.insert(operand).second) captures.push_back(operand);
    }
    for (const auto& nested : node->regions()) collectCaptures(*nested, region, seen, captures);
  }
}

}  // namespace

void walk(const Region& region, const std::function<void(Node&)>& visit) {
  for (Node* node : region.nodes()) {
    for (const auto& nested : node->regions())
      if (!node->isErased()) walk(*nested, visit);
    if (!node->isErased()) visit(*node);
  }
}

Values capturesOf(const Region& region) {
  std::unordered_set<const Value*> seen;
  Values captures;
  collectCaptures(region, region, seen, captures);
  return captures;
}

Values inputsOf(const Node& node) {
  Values inputs = node.operands();
  std::erase(inputs, nullptr);
  for (const auto& region : node.regions())
    for (Value* capture : capturesOf(*region)) inputs.push_back(capture);
  return inputs;
}

bool isDefinedIn(const Value* value, const Region& region) {
  const Region* current = value ? value->region() : nullptr;
  while (current && current != &region)
    current = current->owner() ? current->owner()->parent() : nullptr;
  return current != nullptr;
}

Node* ancestorIn(const Node& node, const Region& region) {
  auto* current = const_cast<Node*>(&node);
  while (current && current->parent() != &region)
    current = current->parent() ? current->parent()->owner() : nullptr;
  return current;
}

bool dominates(const Value* value, const Node& user) {
  if (!value) return false;
  if (value->constant()) return true;
  const Node* ancestor = value->region() ? ancestorIn(user, *value->region()) : nullptr;
  return ancestor && (value->isArgument() || value->producer()->isBefore(*ancestor));
}

Dependence::Dependence(const Region& region, const Values& sources)
    : influenced_(sources.begin(), sources.end()) {
  for (Values pending = sources; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses()) {
      const Node* user = ancestorIn(*use.user, region);
      if (!user) continue;
      for (Value* result : user->results())
        if (influenced_.insert(result).second) pending.push_back(result);
    }
  }
}

std::vector<Node*> nodesBehind(const Values& values, const Region& region,
                               const std::function<bool(const Value*)>& isGiven) {
  std::vector<Node*> nodes;
  std::unordered_set<const Node*> seen;
  for (Values pending = values; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    Node* node = value ? value->producer() : nullptr;
    if (!node || node->parent() != &region || (isGiven && isGiven(value))) continue;
    if (!seen.insert(node).second) continue;
    nodes.push_back(node);
    for (Value* input : inputsOf(*node)) pending.push_back(input);
  }
  std::ranges::sort(nodes, [](const Node* a, const Node* b) { return a->isBefore(*b); });
  return nodes;
}

Node* enclosingLoop(const Node& node) {
  Node* owner = node.parent()->owner();
  return !owner || owner->is(Op::Loop) || owner->is(Op::Scan) ? owner : enclosingLoop(*owner);
}

Location locationOf(const Value* value) {
  if (!value) return {};
  return value->producer() ? value->producer()->loc() : value->name;
}

}  // namespace cellfuse
