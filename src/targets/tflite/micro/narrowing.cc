#include <cmath>
#include <unordered_map>

#include "ir/control_flow.h"
#include "ir/kept_state.h"
#include "ir/walk.h"
#include "rewrite/driver.h"
#include "targets/tflite/lower.h"
#include "targets/tflite/micro/bounds.h"

// Micro cannot even cast an int64, so the emitter gives every such tensor 32 bits. That changes
// nothing while no value outgrows them, which depends on what the model is fed. This finds how
// large that may be.

namespace cellfuse::tflite_writer {
namespace {

// Ids and lengths are this large as a matter of course.
constexpr int kFewestFedBits = 15;
constexpr int kAllFedBits = 31;

/// Looks for an int64 that may not fit int32, if the integer inputs, and the floats that are cast
/// to integers, have a magnitude below 2^bits.
class OverflowSearch {
 public:
  OverflowSearch(const Graph& graph, int bits) : fed_(Bounds::within(std::ldexp(1, bits) - 1)) {
    for (const Value* input : graph.body().arguments())
      if (isInteger(input->dtype()))
        bounds_[input] = bitsOf(input->dtype()) < 32 ? Bounds::of(input->dtype()) : fed_;
    visit(graph.body());
    for (size_t i = 0; i < graph.outputs.size(); ++i)
      require(graph.body().results()[i], graph.outputs[i].name);
  }

  /// Where the first one is.
  const std::optional<Location>& place() const { return place_; }

 private:
  Bounds boundsOf(const Value* value) {
    if (!isInteger(value->dtype())) return Bounds::of(DType::Bool);
    const auto [entry, isNew] = bounds_.try_emplace(value, fed_);
    if (isNew && value->constant()) entry->second = Bounds::of(*value->constant());
    return entry->second;
  }

  void require(const Value* value, const Location& where) {
    if (!place_ && value->dtype() == DType::I64 && !boundsOf(value).fits(DType::I32))
      place_ = where;
  }

  void visit(const Region& region) {
    for (const Node* node : region.nodes()) {
      if (place_) return;
      --visitsLeft_;
      if (node->is(Op::Loop)) {
        visitLoop(LoopView(*node));
      } else if (node->is(Op::If)) {
        visitBranches(*node);
      } else if (node->resultCount() > 0 && isInteger(node->result()->dtype())) {
        const Bounds after =
            boundsAfter(*node, std::bind_front(&OverflowSearch::boundsOf, this), fed_);
        for (const Value* result : node->results()) bounds_[result] = after;
      }
      // A large constant becomes the nearest int32. As a limit or a bound it means the same then.
      if (on<Op::Cast, Op::Div, Op::Mod, Op::Mul>(node->op()))
        for (const Value* operand : node->operands()) require(operand, node->loc());
      for (const Value* result : node->results()) require(result, node->loc());
    }
  }

  void visitBranches(const Node& branch) {
    for (const auto& region : branch.regions()) visit(*region);
    for (const Value* result : branch.results())
      bounds_[result] = boundsOf(branch.region(0).results()[result->index()]) |
                        boundsOf(branch.region(1).results()[result->index()]);
  }

  // Takes steps until the states' bounds stand still. If that takes too long, the last step's
  // growth stands for that of the others.
  void visitLoop(const LoopView& loop) {
    const bool isCounted = loop.tripCount && boundsOf(loop.tripCount).fits(DType::I32);
    const double count = std::max(isCounted ? boundsOf(loop.tripCount).high : fed_.high, 0.0);
    bounds_[loop.iteration] = {0, count};
    for (const Carried& state : loop.states) bounds_[state.argument] = boundsOf(state.initial);
    bool grows = true;
    for (auto steps = static_cast<int64_t>(count); steps > 0 && grows && !place_;) {
      visit(loop.body);
      const int64_t taken = --visitsLeft_ > 0 ? 1 : steps;
      steps -= taken;
      grows = advance(loop, static_cast<double>(taken));
    }
    if (grows) visit(loop.body);
    for (const Carried& state : loop.states) bounds_[state.last] = boundsOf(state.argument);
  }

  // Returns whether any state's bounds grew.
  bool advance(const LoopView& loop, double steps) {
    bool grows = false;
    for (const Carried& state : loop.states) {
      const Bounds before = boundsOf(state.argument);
      const Bounds after = before | boundsOf(state.next);
      grows |= after != before;
      bounds_[state.argument] = {before.low + (after.low - before.low) * steps,
                                 before.high + (after.high - before.high) * steps};
    }
    return grows;
  }

  Bounds fed_;
  std::unordered_map<const Value*, Bounds> bounds_;
  std::optional<Location> place_;
  int64_t visitsLeft_ = 100'000;
};

void nameNarrowedPorts(const std::vector<Port>& ports, const Values& values, std::string_view kind,
                       std::vector<Diagnostic>& warnings) {
  for (size_t i = 0; i < ownPortCount(ports); ++i)
    if (values[i]->dtype() == DType::I64)
      warnings.push_back(warning(Reason::Narrowed, ports[i].name,
                                 "TFLite Micro does not compute in int64, so this {} is int32",
                                 kind));
}

}  // namespace

Status checkNarrowing(const Graph& graph, std::vector<Diagnostic>& warnings) {
  // The most bits with which nothing overflows are from `safe` to `unsafe` - 1.
  int safe = kFewestFedBits;
  int unsafe = kAllFedBits;
  Location place;
  if (const std::optional<Location> found = OverflowSearch(graph, safe).place())
    return refuse(Reason::UnsupportedFeature, *found,
                  "TFLite Micro does not compute in int64, and the numbers here may not fit int32")
        .advise("LiteRT does: convert with --target tflite");
  while (unsafe - safe > 1) {
    const int bits = (safe + unsafe) / 2;
    const std::optional<Location> found = OverflowSearch(graph, bits).place();
    (found ? unsafe : safe) = bits;
    place = found.value_or(place);
  }
  nameNarrowedPorts(graph.inputs, graph.body().arguments(), "input", warnings);
  nameNarrowedPorts(graph.outputs, graph.body().results(), "output", warnings);
  if (unsafe < kAllFedBits)
    warnings.push_back(
        warning(Reason::Narrowed, place, "TFLite Micro computes this in int32, not in int64")
            .note(fmt::format("that is exact while the integer inputs, and any floats that are "
                              "cast to integers, have a magnitude below {}",
                              int64_t{1} << safe)));
  return ok();
}

}  // namespace cellfuse::tflite_writer
