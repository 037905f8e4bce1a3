#include "rewrite/driver.h"

#include <deque>
#include <unordered_set>

#include <algorithm>
#include <ranges>
#include "ir/walk.h"
#include "ops/infer/infer.h"
#include "ops/query.h"
#include "rewrite/trace.h"

namespace cellfuse {
namespace {

struct BoundRule {
  std::string_view name;
  std::function<Result<Patch>(Node&)> rewrite;
};

/// For each operator, the rules that are tried on it.
using RulesByOp = std::vector<std::vector<const BoundRule*>>;

class Driver {
 public:
  Driver(Graph& graph, const RulesByOp& rules) : rules_(rules) {
    walk(graph.body(), [&](Node& node) {
      if (!rules[static_cast<size_t>(node.op())].empty() || !node.isUsed()) enqueue(&node);
      budget_ += kPatchesPerNode;
    });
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
    for (const BoundRule* rule : rules_[static_cast<size_t>(node.op())]) {
      Result<Patch> patch = rule->rewrite(node);
      if (!patch) Trace::noteMiss(rule->name, patch.error());
      std::vector<Node*> touched;
      if (!patch || !(*std::move(patch)).apply(&touched)) continue;
      if (budget_-- == 0) throw InternalError(fmt::format("the rule {} never settles", rule->name));
      Trace::notePatch(rule->name, node.loc());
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

  const RulesByOp& rules_;
  std::deque<Node*> pending_;
  std::unordered_set<const Node*> queued_;
  std::unordered_set<const Node*> stale_;
  size_t budget_ = 100000;
};

void addRule(RulesByOp& rules, const BoundRule& rule, bool (*triesOn)(Op)) {
  for (size_t op = 0; op < kOpCount; ++op)
    if (triesOn(static_cast<Op>(op))) rules[op].push_back(&rule);
}

bool drive(Graph& graph, const RulesByOp& rules) {
  const auto hasWork = [&](size_t op) {
    return !rules[op].empty() && graph.mayHave(static_cast<Op>(op));
  };
  if (std::ranges::none_of(std::views::iota(size_t{0}, rules.size()), hasWork)) return false;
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

}  // namespace

bool applyRules(Graph& graph, std::span<const Rule> rules) {
  std::deque<BoundRule> bound;
  RulesByOp byOp(kOpCount);
  for (const Rule& rule : rules)
    addRule(byOp, bound.emplace_back(rule.name, rule.rewrite), rule.triesOn);
  return drive(graph, byOp);
}

bool applyRule(Graph& graph, std::string_view name, bool (*triesOn)(Op),
               const std::function<Result<Patch>(Node&)>& rewrite) {
  const BoundRule rule{name, rewrite};
  RulesByOp byOp(kOpCount);
  addRule(byOp, rule, triesOn);
  return drive(graph, byOp);
}

}  // namespace cellfuse
