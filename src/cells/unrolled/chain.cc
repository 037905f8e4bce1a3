#include "cells/unrolled/chain.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "cells/unrolled/cone.h"
#include "ir/size_names.h"
#include "ir/walk.h"
#include "loops/vectorize.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "ops/views.h"
#include "rewrite/patch.h"

namespace cellfuse::cells {
namespace {

// The nearest value that several inputs are all pieces or multiples of.
std::optional<Value*> commonOrigin(const std::vector<Rows>& inputs) {
  if (inputs.size() < 2) return std::nullopt;
  const Values nearest = originsOf(inputs.front().value);
  for (Value* origin : std::views::reverse(nearest)) {
    const auto comesFrom = [&](const Rows& input) {
      return std::ranges::count(originsOf(input.value), origin) > 0;
    };
    if (std::ranges::all_of(inputs, comesFrom)) return origin;
  }
  return std::nullopt;
}

bool hasFewerRows(const Rows& input, const Rows& result) {
  if (input.axes[0] < 0 || result.axes[0] < 0) return false;
  const Dim rows = result.value->shape()[result.axes[0]];
  return broadcastSymbolsOf(rows).size() > 1 &&
         !coversRows(input.value->shape()[input.axes[0]], rows);
}

// What a step computes, with its states and inputs named by their roles.
struct Meaning {
  Expr hNext, cNext;
  bool operator==(const Meaning&) const = default;
};

struct Reading {
  Meaning meaning;
  std::vector<Input> inputs;
};

// Grows a chain from one step, by looking for steps that mean the same.
class ChainBuilder {
 public:
  ChainBuilder(const Region& region, std::shared_ptr<Atoms> atoms, Step first)
      : region_(region), atoms_(std::move(atoms)), model_(std::move(first)) {}

  Result<Chain> grow() {
    const Cone cone(region_, statesOf(model_));
    NormalForm form = formOver(cone, model_, hLeaf(), cLeaf());
    CF_ASSIGN(spelled_, meaningOf(form, model_));
    CF_ASSIGN(reading_, read(model_, form, hLeaf(), cLeaf()));
    const Meaning& meaning = reading_.meaning;
    CF_ASSIGN(const Equations equations, isLstm() ? matchLstm(*atoms_, meaning.hNext, meaning.cNext)
                                                  : matchSingleState(*atoms_, meaning.hNext));
    columns_ = inputColumnsOf(equations.gates);
    keepsOldState_ = !isLstm() && equations.kind != CellKind::Rnn;
    if (columns_.empty()) return noMatch();
    model_.inputs = selectInputs(reading_.inputs, columns_);

    Chain chain{equations, {}, atoms_};
    const std::optional<Link> first = linkBefore();
    const bool isMasked = (first ? *first : linkOf(model_)).step.flag.has_value();
    if (first && linkOf(model_, isMasked).step.flag.has_value() == isMasked)
      chain.links.push_back(*first);
    chain.links.push_back(linkOf(model_, !chain.links.empty() && isMasked));
    std::optional<Dependence> isFedBack;
    while (chain.links.back().hOut.value && (chain.links.back().cOut.value || !isLstm())) {
      const std::optional<Step> copy = copyAfter(chain.links.back());
      const std::optional<Step> step = copy ? copy : stepAfter(chain.links.back());
      if (!step) break;
      const bool hasFlags = chain.links[0].step.flag.has_value();
      Link link = linkOf(*step, hasFlags);
      link.isCopy = copy.has_value();
      if (!isFedBack) isFedBack.emplace(region_, workOf(chain.links.front()));
      if (readsAny(link.step, *isFedBack) || link.step.flag.has_value() != hasFlags) break;
      // One flag for all rows does not stack with one for each.
      if (hasFlags && (link.step.flag->rowAxis < 0) != (chain.links[0].step.flag->rowAxis < 0))
        break;
      chain.links.push_back(link);
    }
    return chain;
  }

 private:
  bool isLstm() const { return model_.c.value != nullptr; }
  Expr hLeaf() { return atoms_->leaf(kHiddenState, model_.h.width()); }
  Expr cLeaf() { return isLstm() ? atoms_->leaf(kCellState, model_.c.width()) : Expr(); }

  static Values present(Values values) {
    std::erase(values, nullptr);
    return values;
  }
  static Values statesOf(const Step& step) { return present({step.h.value, step.c.value}); }
  static Values resultsOf(const Step& step) {
    return present({step.hNext.value, step.cNext.value});
  }

  // What a later step's input must not depend on. It may read a scaled copy of the results that
  // comes before them, so the activations count too.
  static Values workOf(const Link& link) {
    Values work = resultsOf(link.step);
    for (const Node* node : nodesOf(link))
      if (isActivation(*node)) work.push_back(node->result());
    return work;
  }

  static bool readsAny(const Step& step, const Dependence& values) {
    return (step.flag && values(step.flag->source)) ||
           std::ranges::any_of(step.inputs,
                               [&](const Input& input) { return values(input.rows.value); });
  }

  NormalForm formOver(const Cone& cone, const Step& step, const Expr& h, const Expr& c) {
    NormalForm form(*atoms_, cone.predicate());
    if (step.c.value) form.bind(step.c, c);
    if (step.h.value) form.bind(step.h, h);
    return form;
  }

  // Always c first, so that every step numbers its inputs alike.
  Result<Meaning> meaningOf(NormalForm& form, const Step& step) const {
    Meaning meaning;
    if (isLstm()) {
      CF_ASSIGN(meaning.cNext, form.of(step.cNext));
    }
    if (step.hNext.value) {
      CF_ASSIGN(meaning.hNext, form.of(step.hNext));
    }
    return meaning;
  }

  Result<Reading> readFrom(const Rows& origin, const Step& step, const Expr& h, const Expr& c) {
    Values sources = statesOf(step);
    sources.push_back(origin.value);
    const Cone cone(region_, sources);
    NormalForm form = formOver(cone, step, h, c);
    form.bind(origin, form.addInput(origin));
    CF_ASSIGN(const Meaning meaning, meaningOf(form, step));
    return Reading{meaning, inputsOf(form)};
  }

  // What `form` makes of the step, but from one input if all of them come from one.
  Result<Reading> read(const Step& step, NormalForm& form, const Expr& h, const Expr& c) {
    CF_ASSIGN(const Meaning meaning, meaningOf(form, step));
    if (const std::optional<Value*> origin = commonOrigin(form.inputs())) {
      for (const Rows& rows : rowChoices(*origin)) {
        if ((rows.axes[0] < 0) != (form.inputs()[0].axes[0] < 0)) continue;
        if (Result<Reading> reading = readFrom(rows, step, h, c)) return reading;
      }
    }
    return Reading{meaning, inputsOf(form)};
  }

  // Whether the step's inputs can be stacked with the model's.
  bool takeInputs(const std::vector<Input>& inputs, Step& step) const {
    if (columns_.rbegin()->first >= std::ssize(inputs)) return false;
    step.inputs = selectInputs(inputs, columns_);
    return std::ranges::equal(step.inputs, model_.inputs, [](const Input& a, const Input& b) {
      return a.rows.axes == b.rows.axes && a.rows.oneRow() == b.rows.oneRow();
    });
  }

  std::vector<Rows> resultsLike(const Cone& cone, const Rows& like) const {
    std::vector<Rows> results = cone.results(like.width());
    // Each is evaluated afresh, and one that lies too deep would fail only at the end of that.
    std::erase_if(results, [&](const Rows& rows) {
      return rows.value->producer()->op() != like.value->producer()->op() ||
             cone.distanceTo(rows.value) > NormalForm::kDeepest ||
             (rows.axes[0] < 0) != (like.axes[0] < 0);
    });
    return results;
  }

  std::optional<Step> stepAfter(const Link& previous) {
    Step step{.h = previous.hOut, .c = previous.cOut};
    const Cone cone(region_, statesOf(step));
    const auto means = [](NormalForm& form, const Rows& rows, const Expr& wanted) {
      const Result<Expr> expr = form.of(rows);
      return expr && *expr == wanted;
    };
    for (const Rows& first : resultsLike(cone, isLstm() ? model_.cNext : model_.hNext)) {
      NormalForm form = formOver(cone, step, hLeaf(), cLeaf());
      if (!means(form, first, isLstm() ? spelled_.cNext : spelled_.hNext)) continue;
      (isLstm() ? step.cNext : step.hNext) = first;
      for (const Rows& second : isLstm() ? resultsLike(cone, model_.hNext) : std::vector<Rows>()) {
        NormalForm further = form;
        if (!step.hNext.value && means(further, second, spelled_.hNext)) step.hNext = second;
      }
      const Result<Reading> reading = read(step, form, hLeaf(), cLeaf());
      const bool isSame = reading && reading->meaning.cNext == reading_.meaning.cNext &&
                          (!step.hNext.value || reading->meaning.hNext == reading_.meaning.hNext);
      return isSame && takeInputs(reading->inputs, step) ? std::optional(step) : std::nullopt;
    }
    return std::nullopt;
  }

  // A first step hides its states if they are one value, or zeros that were folded away. Guess what
  // it reads, and compare it with what the model's step would compute from that.
  std::optional<Link> linkBefore() {
    const auto unguarded = [](const Rows& state) {
      const Node* select = state.value ? state.value->producer(Op::Where) : nullptr;
      if (!select) return std::vector<Rows>{state};
      return std::vector<Rows>{{op::Where(*select).ifTrue(), state.axes},
                               {op::Where(*select).ifFalse(), state.axes}};
    };
    const std::vector<Rows> hChoices = unguarded(model_.h);
    const std::vector<Rows> cChoices = unguarded(model_.c);
    for (size_t side = 0; side < std::min(hChoices.size(), isLstm() ? cChoices.size() : 2);
         ++side) {
      const Step step{.hNext = hChoices[side], .cNext = cChoices[isLstm() ? side : 0]};
      // Only a last operator that adds the old state can be lost with a zero state.
      const Node* maker = step.hNext.value->producer();
      if (!keepsOldState_ && (!maker || maker->op() != model_.hNext.value->producer()->op()))
        continue;
      const auto isHere = [&](const Value* v) {
        return v->producer() && v->region() == &region_ && v->rank() == model_.h.value->rank();
      };
      if (!std::ranges::all_of(resultsOf(step), isHere)) continue;
      std::optional<Link> found;
      for (Value* source : valuesBehind(resultsOf(step))) {
        const std::optional<Step> first = stepFrom(source, step);
        if (!first) continue;
        const Link link = linkOf(*first);
        if (link.hOut != model_.h || link.cOut != model_.c ||
            readsAny(model_, Dependence(region_, workOf(link))))
          continue;
        // Several values may be equal to the input. The best is the one that stacks with the
        // model's.
        Patch scratch(link.lastNode());
        if (stackRegularSteps(scratch, {first->inputs[0].rows.value, model_.inputs[0].rows.value}))
          return link;
        if (!found) found = link;
      }
      if (found) return found;
    }
    return std::nullopt;
  }

  // As far back as the operands of the first products.
  Values valuesBehind(const Values& results) const {
    constexpr size_t kMostValues = 64;
    Values values = results;
    Values operands;
    const auto add = [](Values& list, Value* value) {
      if (value && isFloat(value->dtype()) && std::ranges::count(list, value) == 0)
        list.push_back(value);
    };
    for (size_t next = 0; next < values.size() && values.size() < kMostValues; ++next) {
      const Node* node = values[next]->producer();
      if (!node || node->parent() != &region_) continue;
      for (Value* operand : node->operands())
        add(appliesMatrix(*node) || isCell(node->op()) ? operands : values, operand);
    }

    Values origins;
    for (Value* operand : operands)
      for (Value* origin : originsOf(operand)) add(origins, origin);
    for (Value* value : values) add(origins, value);
    return origins;
  }

  // What the model's step means from these states: zeros, or h, or h as both.
  const Result<Reading>& readingFrom(bool hasH, bool hasC) {
    std::optional<Result<Reading>>& known = degenerate_[(hasH ? 1 : 0) + (hasC ? 1 : 0)];
    if (known) return *known;
    const Expr h = hLeaf() * (hasH ? 1 : 0);
    const Expr c = hasC ? hLeaf() : cLeaf() * 0;
    const Cone cone(region_, statesOf(model_));
    NormalForm form = formOver(cone, model_, h, c);
    return known.emplace(read(model_, form, h, c));
  }

  Result<Reading> readFromState(const Step& step) {
    const Cone cone(region_, statesOf(step));
    NormalForm form = formOver(cone, step, hLeaf(), hLeaf());
    return read(step, form, hLeaf(), hLeaf());
  }

  std::optional<Step> stepFrom(Value* source, const Step& results) {
    for (const Rows& rows : rowChoices(source)) {
      const bool mayBeState = rows.width() == model_.h.width();
      // Zeros that are left out must not be what gives the step its rows.
      const bool mayBeInput = reading_.inputs.size() == 1 &&
                              rows.width() == model_.inputs[0].rows.width() &&
                              !hasFewerRows(rows, results.hNext);
      for (const auto& [hasH, hasC] : {std::pair(false, false), {true, true}, {true, false}}) {
        if (hasH ? !mayBeState : !mayBeInput) continue;
        if (hasC && (!isLstm() || model_.c.width() != rows.width())) continue;
        Step step = results;
        if (hasH) step.h = rows;
        if (hasC) step.c = rows;
        const Result<Reading> reading = hasH ? readFromState(step) : readFrom(rows, step, {}, {});
        const Result<Reading>& wanted = readingFrom(hasH, hasC);
        if (reading && wanted && reading->meaning == wanted->meaning &&
            takeInputs(reading->inputs, step))
          return step;
      }
    }
    return std::nullopt;
  }

  const Region& region_;
  std::shared_ptr<Atoms> atoms_;
  Step model_;
  Meaning spelled_;  // With the inputs as the step spells them.
  Reading reading_;
  InputColumns columns_;
  bool keepsOldState_ = false;
  std::array<std::optional<Result<Reading>>, 3> degenerate_;
};

}  // namespace

bool isBetter(const Chain& a, const Chain& b) {
  const auto rank = [](const Chain& chain) {
    const Equations& equations = chain.equations;
    return std::tuple(chain.links.size(), equations.kind != CellKind::Rnn, equations.isPlain(),
                      -std::ssize(equations.constantGates));
  };
  return rank(a) > rank(b);
}

Result<Chain> growChain(const Region& region, const Step& step) {
  return ChainBuilder(region, std::make_shared<Atoms>(), step).grow();
}

}  // namespace cellfuse::cells
