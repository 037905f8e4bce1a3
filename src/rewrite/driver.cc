#include "rewrite/driver.h"

#include <deque>
#include <unordered_set>

#include "ir/query.h"
#include "rewrite/rule_log.h"
#include "shapes/infer.h"

namespace cellfuse {
namespace {

class Driver {
 public:
  Driver(Graph& graph, std::span<const Rule> rules) : rules_(rules) {
    walk(graph.body(), [&](Node& node) { enqueue(&node); });
    budget_ += kPatchesPerNode * pending_.size();
  }

  bool run() {
    bool changed = false;
    while (!pending_.empty()) {
      Node* node = pending_.front();
      pending_.pop_front();
      queued_.erase(node);
      if (!node->isErased()) changed |= visit(*node);
    }
    return changed;
  }

 private:
  // Far more than rules that make progress need, so reaching it means two undo each other.
  static constexpr size_t kPatchesPerNode = 200;

  void enqueue(Node* node) {
    if (node && node->is(Op::Yield)) node = node->isErased() ? nullptr : node->parent()->owner();
    if (node && !node->isErased() && queued_.insert(node).second) pending_.push_back(node);
  }

  // Types only sharpen as the graph is rewritten, so those not yet inferred again stay true.
  bool visit(Node& node) {
    if (!node.isUsed()) {
      eraseIfDead(node);
      return true;
    }
    if (stale_.erase(&node) > 0 && inferNode(node)) {
      for (const Value* result : node.results())
        for (const Use& use : result->uses()) invalidate(use.user);
    }
    for (const Rule& rule : rules_) {
      if (!rule.triesOn(node.op())) continue;
      Result<Patch> patch = rule.rewrite(node);
      std::vector<Node*> touched;
      if (!patch || !(*std::move(patch)).apply(&touched)) continue;
      if (budget_-- == 0) throw InternalError(fmt::format("the rule {} never settles", rule.name));
      RuleLog::note(rule.name);
      for (Node* next : touched) invalidate(next);
      return true;
    }
    return false;
  }

  void invalidate(Node* node) {
    if (node->isErased()) return;
    stale_.insert(node->is(Op::Yield) ? node->parent()->owner() : node);
    enqueue(node);
  }

  std::span<const Rule> rules_;
  std::deque<Node*> pending_;
  std::unordered_set<const Node*> queued_;
  std::unordered_set<const Node*> stale_;
  size_t budget_ = 100000;
};

}  // namespace

bool applyRules(Graph& graph, std::span<const Rule> rules) {
  constexpr int kMostRounds = 1000;
  int rounds = 0;
  // A rule may look further than its root's operands, so go on until a whole round is idle.
  while (Driver(graph, rules).run()) {
    if (++rounds == kMostRounds) throw InternalError("the rules never settle");
    graph.sweep();
    inferGraph(graph);
  }
  return rounds > 0;
}

}  // namespace cellfuse
