#include "read/cntk/schedule.h"

#include <algorithm>
#include <limits>

namespace cellfuse::cntk {
namespace {

/// Tarjan's algorithm, with a stack of its own.
class Scheduler {
 public:
  explicit Scheduler(const std::function<bool(const Variable*)>& isGiven) : isGiven_(isGiven) {}

  void search(const Variable* wanted) {
    const Function* start = producerOf(wanted);
    if (start && !positions_.contains(start)) enter(start);
    while (!path_.empty()) {
      Visit& visit = path_.back();
      if (visit.nextInput == visit.function->inputs.size()) {
        leave();
      } else if (const Function* next = producerOf(visit.function->operand(visit.nextInput++))) {
        if (const auto seen = positions_.find(next); seen != positions_.end())
          visit.lowest = std::min(visit.lowest, seen->second);
        else
          enter(next);
      }
    }
  }

  std::vector<Group> groups;

 private:
  static constexpr size_t kNone = std::numeric_limits<size_t>::max();

  struct Visit {
    const Function* function;
    size_t nextInput = 0;
    /// The first position in `open_` that the function's inputs reach.
    size_t lowest = kNone;
  };

  const Function* producerOf(const Variable* variable) const {
    return isGiven_(variable) ? nullptr : variable->producer;
  }

  void enter(const Function* function) {
    positions_[function] = open_.size();
    open_.push_back(function);
    path_.push_back({function});
  }

  void leave() {
    const Visit visit = path_.back();
    path_.pop_back();
    const size_t position = positions_[visit.function];
    if (visit.lowest < position) {
      path_.back().lowest = std::min(path_.back().lowest, visit.lowest);
      return;
    }
    groups.push_back({{open_.begin() + position, open_.end()}, visit.lowest == position});
    for (const Function* function : groups.back().functions) positions_[function] = kNone;
    open_.resize(position);
  }

  const std::function<bool(const Variable*)>& isGiven_;
  std::unordered_map<const Function*, size_t> positions_;
  Functions open_;
  std::vector<Visit> path_;
};

}  // namespace

std::vector<Group> schedule(const Variables& wanted,
                            const std::function<bool(const Variable*)>& isGiven) {
  Scheduler scheduler(isGiven);
  for (const Variable* variable : wanted) scheduler.search(variable);
  return std::move(scheduler.groups);
}

VariableSet variablesBehind(const Variables& wanted, const VariableSet& given) {
  VariableSet read(wanted.begin(), wanted.end());
  for (const Group& group : schedule(wanted, [&](const Variable* v) { return given.contains(v); }))
    for (const Function* function : group.functions)
      for (const Variable* input : function->inputs) read.insert(input->source);
  return read;
}

}  // namespace cellfuse::cntk
