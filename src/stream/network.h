#pragma once

#include "stream/work.h"

namespace cellfuse::stream {

/// Steps that are put in front of a sequence, or behind it.
struct Edge {
  int64_t count = 0;
  /// It has `count` steps, or else broadcasts to them. Null for zeros.
  const Signal* steps = nullptr;
  bool broadcasts = true;
};

/// Step p of an operand adds to the `reach` positions from p * factor - shift on.
struct Spread {
  int64_t factor;
  int64_t reach;
  int64_t shift = 0;
  /// The result's Timing::extra.
  int64_t extra;
};

/// Anything that walks along time with a state.
struct Recurrence {
  struct State {
    StateType type;
    /// Null for zeros.
    const Signal* first = nullptr;
  };
  struct Operands {
    Values sequences;
    Values others;
    Values states;
    /// The steps to take, as Work::hasReached() gives them for the first sequence. Null for all.
    Value* isReal;
  };

  Signals sequences;
  Signals others;
  std::vector<State> states;
  /// The source's values for the sequences that it gives, and their axis of time.
  std::vector<const Value*> outputs;
  int axis = 0;
  /// Returns those sequences, and then the next states.
  std::function<Values(Builder&, const Operands&)> run;
  /// If not, it is cheaper to cut the steps that are not real off axis 0.
  bool masksCheaply = false;
  bool givesFinalStates = false;
};

/// Adds stages to a plan. These few kinds are all that a stream consists of.
class Network {
 public:
  enum class Cost : uint8_t {
    Computes,
    /// It only moves elements, so it may as well see a step twice.
    Moves,
  };
  /// Makes all that its operand's steps add to, and leaves out `front` and `back` steps of that.
  using MakeSpread = std::function<Value*(Work&, const Values&, int64_t front, int64_t back)>;

  explicit Network(Plan& plan) : plan_(plan) {}

  /// The node of the source that the next stages come from.
  const Node* node = nullptr;

  Signal* add(Signal signal) { return &plan_.signals.emplace_back(std::move(signal)); }
  /// A chunk of an input.
  const Signal* input(const Signal& like);
  /// Signals without steps, of the last kind among `operands` and `like`.
  Signals whole(const Signals& operands, int count, Stage::Make make, Signal like = {});
  /// Each step of the results is made from the same step of the operands that have steps.
  Signals stepwise(const Signals& operands, const std::vector<Place>& places, Cost cost,
                   Stage::Make make);
  /// Steps that are made from no other steps, with the rate and length of `like`.
  const Signal* generated(const Signal& like, const Signals& operands, Stage::Make make);
  /// Step i is made from `reach` steps of the first operand, from i * stride on. The stride must
  /// divide the rate.
  const Signal* windowed(const Signals& operands, int64_t reach, int64_t stride, const Place& place,
                         Cost cost, Stage::Make make);
  const Signal* spread(const Signals& operands, const Spread& how, const Place& place,
                       const MakeSpread& make);
  /// `make` turns each step into `factor` steps.
  const Signal* refined(const Signal* x, int64_t factor, const Place& place,
                        const Stage::Make& make);
  /// Each `steps` steps of x become `factor` steps. They must divide its timing.
  const Signal* regrouped(const Signal* x, int64_t steps, int64_t factor, const Place& place,
                          const Stage::Make& make);
  /// x without its first and last steps.
  const Signal* cut(const Signal* x, int64_t front, int64_t back);
  const Signal* joined(const Edge& front, const Signal* x, const Edge& back);
  /// The first `count` steps.
  Result<const Signal*> head(const Signal* x, int64_t count);
  /// The last `count` steps before the last `skipped`.
  const Signal* ending(const Signal* x, int64_t count, int64_t skipped = 0);
  /// Returns the sequences, and then the final states if they are wanted.
  Signals recurrent(const Recurrence& recurrence);

 private:
  static Signal alignedWith(const Signals& operands);
  static Stage::Role roleFor(const Signal& result, Cost cost);
  Signals addStage(Stage stage, std::vector<Signal> results);
  const Signal* runningAhead(const Signal* committed, int64_t known);

  Plan& plan_;
};

/// Each of `signals` over the same extent.
Reads readsOf(const Signals& signals, const Extent& extent);
/// The `known` of `x` for a reader that cannot take a step back, as its first steps come late.
int64_t firmlyKnown(const Signal& x);
/// The type of a state that holds `count` steps of `x`.
Result<StateType> typeOfSteps(const SteadySizes& sizes, const Location& owner, const Signal& x,
                              int64_t count);

}  // namespace cellfuse::stream
