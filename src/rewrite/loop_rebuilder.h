#pragma once

#include <map>
#include <memory>
#include <vector>

#include "ir/control_flow.h"
#include "rewrite/patch.h"

namespace cellfuse {

/// Copies the nodes of a region that are asked for, each once.
class LazyCopier {
 public:
  LazyCopier(const Region& source, Builder& target) : source_(source), target_(target) {}
  LazyCopier(const LazyCopier&) = delete;
  LazyCopier& operator=(const LazyCopier&) = delete;
  virtual ~LazyCopier() = default;

  /// From now on `now` stands for `old`, and nothing behind `old` is copied for its sake.
  void bind(const Value* old, Value* now) { map_.set(old, now); }
  /// What stands for `old`. A value from outside the region stands for itself.
  Value* copy(Value* old);

 protected:
  /// Binds an argument of the region that a copy needs and that nobody has bound.
  virtual void bindArgument(Value* argument);

 private:
  void require(Value* value);

  const Region& source_;
  Builder& target_;
  ValueMap map_;
};

namespace detail {
/// A base of LoopRebuilder, so that the body exists before the copier that points to it.
struct NewBody {
  std::unique_ptr<Region> region;
  Builder body;
};
}  // namespace detail

/// Makes a Loop or a Scan out of another. A rule binds what changes, and asks for results; the
/// states, inputs and nodes that these need come along by themselves, and the others stay behind.
class LoopRebuilder : private detail::NewBody, public LazyCopier {
 public:
  /// Names a result that was asked for.
  using Ticket = size_t;

  LoopRebuilder(Builder& outer, const Node& source) : LoopRebuilder(outer, source, source.op()) {}
  LoopRebuilder(Builder& outer, const Node& source, Op op);

  using NewBody::body;

  /// Returns the argument. `type` must hold at every step.
  Value* addState(Value* initial, const Type& type);
  void setNext(const Value* argument, Value* next);
  /// For a Scan. Returns the element.
  Value* addInput(Value* sequence);
  /// For a Loop: its step number.
  Value* iteration() const { return region->argument(0); }
  /// For a Loop: it runs `count` steps, and has no condition.
  void setTripCount(Value* count);

  Ticket askForLast(const Value* argument);
  Ticket askForStack(Value* element);
  /// The counterpart of one of the source's results.
  Ticket askFor(const Value* result);
  /// Makes the loop, unless nothing was asked for. Returns a value for each ticket.
  Values finish();
  /// The same, and also replaces the source's used results, but for those in `handled`.
  Values finishAndReplace(Patch& patch, const Values& handled = {});

 private:
  struct State {
    Value* initial;
    Value* argument;
    Value* next = nullptr;
    Value* sourceNext = nullptr;  // Copied at the end, unless `next` is set.
  };
  struct Request {
    bool isStack;
    size_t index;
  };

  void bindArgument(Value* argument) override;
  Value* keptState(size_t index);
  size_t indexOf(const Value* argument) const;
  Node* emit();

  Builder& outer_;
  const Node& source_;
  Op op_;
  std::vector<Carried> sourceStates_;
  std::map<size_t, Value*> kept_;  // The argument for each of the source's states that is kept.
  std::vector<State> states_;
  Values sequences_;
  Values elements_;
  std::vector<Request> requests_;
  Value* tripCount_ = nullptr;
};

/// The states of a Loop or a Scan.
std::vector<Carried> statesOf(const Node& loop);

}  // namespace cellfuse
