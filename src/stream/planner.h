#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "ops/axes.h"
#include "rewrite/driver.h"
#include "stream/carry.h"
#include "stream/sizes.h"
#include "stream/time_axes.h"

// The Planner is defined in plan.cc, which follows time, and in along_time.cc, which has the
// operators that work on it.

namespace cellfuse::stream {

/// How a value relates to time.
struct Timing {
  enum class Kind : uint8_t {
    Steady,   ///< The same for every chunk.
    Steps,    ///< A chunk holds its own share of it.
    Summary,  ///< Computed from the end of the sequence, such as a final state.
    Length,   ///< Computed from the number of steps.
  };

  Kind kind = Kind::Steady;
  // Of steps.
  Place place;
  Margin margin;
  /// The node that made the summary or the margin, or read the length.
  const Node* cause = nullptr;

  bool is(Kind other) const { return kind == other; }
};

/// The edits after which a graph takes chunks.
struct Plan {
  using Edit = std::function<void(Node&, Carrier&, const SteadySizes&)>;

  /// Apply them in the order of the graph, and infer each node before and after its own.
  std::unordered_map<const Node*, std::vector<Edit>> edits;
  SteadySizes sizes;
  /// The cells and Scans that step along time.
  std::vector<const Node*> recurrences;
  /// Where each of the model's own outputs has its steps, if it has any.
  std::vector<std::optional<Place>> outputs;
};

/// Follows time from the inputs to the outputs, and proves of each node on the way that chunks give
/// what the whole sequence does. It changes nothing.
class Planner {
 public:
  Result<Plan> run(const Graph& graph, const std::vector<TimeAxis>& timeAxes) &&;

 private:
  using Kind = Timing::Kind;

  const Timing& timingOf(const Value* value) const;
  void setSteps(Value* value, const Place& place, Margin margin = {}, const Node* cause = nullptr);
  void setAll(const Node& node, Kind kind, const Node* cause);
  void edit(const Node& node, Plan::Edit change) {
    plan_.edits[&node].push_back(std::move(change));
  }
  /// Plans a call of one of the Carrier's functions on the node.
  template <class Function, class... Arguments>
  void carry(const Node& node, Function function, Arguments... arguments) {
    edit(node, [=](Node& self, Carrier& carrier, const SteadySizes&) {
      (carrier.*function)(self, arguments...);
    });
  }
  bool mentionsTime(const Dim& size) const;

  // plan.cc
  Status visit(const Node& node);
  bool readsSteadySizes(const Node& node);
  bool spreadsOverSteps(const Node& node);
  Status visitWithoutSteps(const Node& node);
  Status visitStepwise(const Node& node, int lead);
  Status retarget(const Node& node);
  /// Makes a steady operand that has an axis of time as long as operand `lead` is on `leadAxis`.
  Status stretch(const Node& node, int operand, int axis, int lead, int leadAxis);
  Status requireSteady(const Node& node, const Value* value) const;
  static Status requireNoMargin(const Timing& timing);

  // along_time.cc
  Status visitAlongTime(const Node& node, int lead);
  Status alignSequences(const Node& node, int first, int end, int lead);
  Status visitCell(const Node& node, int lead);
  Status visitScan(const Node& node, int lead);
  Status visitHold(const Node& node, int lead);
  Status visitLengthMask(const Node& node, const TimeAxis& clock);
  Status visitWindow(const Node& node, const Window& window);
  Status visitPad(const Node& node);
  Status visitConcat(const Node& node);
  Status visitSlice(const Node& node);
  Status visitGather(const Node& node);
  Status visitCumSum(const Node& node);
  Status visitReduction(const Node& node);
  /// The type of a state that holds `count` steps of `sequence`.
  Result<Type> typeOfSteps(const Node& node, const Value* sequence, int axis, int64_t count) const;

  Plan plan_;
  std::unordered_map<const Value*, Timing> timings_;
  std::set<std::string> timeSymbols_;
  std::map<std::string, Place> placesBySize_;  // Of the axes that hold steps and no margin.
  std::map<std::string, TimeAxis> clocks_;     // Where each length of a whole sequence is found.
};

/// The refusal of a node that works across the steps in a way that we cannot carry on.
Refusal mixesSteps(const Node& node);

/// The rules of respellForChunks(), which bring delays and step numbers into the forms that the
/// Planner follows.
std::span<const Rule> respellingRules();

}  // namespace cellfuse::stream
