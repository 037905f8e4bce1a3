#include "cells/chain.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "ir/query.h"

namespace cellfuse::cells {
namespace {

// More than the most long-winded step has.
constexpr size_t kMostNodes = 200;

bool isActivation(const Node& node) {
  return node.is(Op::Clip) || Activation::named(nameOf(node.op()));
}

// How much lies between a state and a value, on the longest path.
struct Depth {
  int products = 0;
  int activations = 0;
  int gatings = 0;

  void passThrough(const Node& node) {
    const auto isConstant = [](const Value* operand) { return operand && operand->constant(); };
    products += isProduct(node.op()) ? 1 : 0;
    activations += isActivation(node) ? 1 : 0;
    gatings += isCell(node.op())                                                       ? 2
               : node.is(Op::Mul) && std::ranges::none_of(node.operands(), isConstant) ? 1
                                                                                       : 0;
  }
  void reach(const Depth& other) {
    *this = {std::max(products, other.products), std::max(activations, other.activations),
             std::max(gatings, other.gatings)};
  }
  bool fitsOneStep() const { return products <= 4 && activations <= 4 && gatings <= 2; }
};

// The values that follow from some states within one step. What lies further on may pass for an
// input: a step's equations hold all the same.
class Cone {
 public:
  Cone(const Region& region, const Values& sources) {
    const auto comesFirst = [](const Node* a, const Node* b) { return a->isBefore(*b); };
    std::set<Node*, decltype(comesFirst)> pending;
    const auto follow = [&](const Value* value) {
      for (const Use& use : value->uses())
        if (use.user->parent() == &region && !use.user->is(Op::Shape)) pending.insert(use.user);
    };
    for (const Value* source : sources) {
      members_[source] = {};
      follow(source);
    }
    while (!pending.empty() && nodes.size() < kMostNodes) {
      Node* node = pending.extract(pending.begin()).value();
      Depth depth;
      for (const Value* operand : node->operands())
        if (has(operand)) depth.reach(members_[operand]);
      depth.passThrough(*node);
      for (const Value* result : node->results()) members_.emplace(result, depth);
      if (!depth.fitsOneStep()) continue;
      nodes.push_back(node);
      for (const Value* result : node->results()) follow(result);
    }
  }

  bool has(const Value* value) const { return members_.contains(value); }
  NormalForm::Predicate predicate() const {
    return [this](const Value* value) { return has(value); };
  }

  std::vector<Node*> nodes;

 private:
  std::unordered_map<const Value*, Depth> members_;
};

bool onlyRearranges(const Node& node) {
  return isReshape(node.op()) || node.is(Op::Transpose) || node.is(Op::Concat) ||
         node.is(Op::Split) || node.is(Op::Slice) || node.is(Op::Gather);
}

bool onlyScalesOrShifts(const Node& node) {
  const auto isConstant = [](const Value* operand) { return operand->constant() != nullptr; };
  const bool isArithmetic = node.is(Op::Mul) || node.is(Op::Div) || node.is(Op::Add) ||
                            node.is(Op::Sub) || node.is(Op::Sum);
  return node.is(Op::Neg) || (isArithmetic && node.operandCount() == 2 &&
                              std::ranges::any_of(node.operands(), isConstant));
}

// `value` and what it is a rearranged, scaled or shifted copy of, the earliest first.
Values originsOf(Value* value) {
  constexpr size_t kMostOrigins = 12;
  Values origins{value};
  for (size_t next = 0; next < origins.size() && origins.size() < kMostOrigins; ++next) {
    const Node* node = origins[next]->producer();
    if (!node || !(onlyRearranges(*node) || onlyScalesOrShifts(*node))) continue;
    for (Value* operand : node->operands())
      if (operand && isFloat(operand->dtype()) &&
          !(onlyScalesOrShifts(*node) && operand->constant()))
        origins.push_back(operand);
  }
  std::ranges::reverse(origins);
  return origins;
}

// What a gate may be scaling, from outside the cone.
Values cellStateCandidates(const Cone& cone) {
  constexpr size_t kMostCandidates = 12;
  Values candidates;
  for (const Node* node : cone.nodes) {
    if (!node->is(Op::Mul) && !node->is(Op::LstmCell)) continue;
    Value* other = node->is(Op::LstmCell) ? node->operand(3)
                                          : node->operand(cone.has(node->operand(0)) ? 1 : 0);
    if (!other || cone.has(other) || (other->constant() && other->rank() < 2)) continue;
    for (Value* origin : originsOf(other))
      if (std::ranges::count(candidates, origin) == 0 && candidates.size() < kMostCandidates)
        candidates.push_back(origin);
  }
  return candidates;
}

// The values that might be a next state, in each of the ways to see them as rows of `width`.
// Those that a select reads come first, because the mask is part of the step.
std::vector<Rows> resultsIn(const Cone& cone, int64_t width) {
  const auto isSelected = [](const Rows& rows) {
    return std::ranges::any_of(rows.value->uses(),
                               [](const Use& use) { return use.user->is(Op::Where); });
  };
  std::vector<Rows> results;
  for (const Node* node : cone.nodes)
    for (Value* result : node->results())
      for (const Rows& rows : rowChoices(result))
        if ((result->isUsed() || (isCell(node->op()) && result->index() > 0)) &&
            rows.width() == width && (!onlyRearranges(*node) || isSelected(rows)))
          results.push_back(rows);
  std::ranges::stable_partition(results, isSelected);
  return results;
}

using Select = std::pair<Value*, RowFlag>;

// The select between `next` and `old`, or zeros if `old` is null. If `old` is zeros, the output
// has such a select too; the state's is the one that the next step reads.
std::optional<Select> selectAfter(const Rows& next, const Value* old) {
  const auto isOld = [&](Value* v) { return v == old || ((!old || isZeros(old)) && isZeros(v)); };
  std::optional<Select> best;
  for (const Use& use : next.value ? next.value->uses() : std::vector<Use>()) {
    const auto guard = use.user->is(Op::Where) ? guardOf(use.user->result(), isOld) : std::nullopt;
    if (!guard || guard->taken != next.value ||
        (guard->flag.rowAxis >= 0 && guard->flag.rowAxis != next.axes[0]))
      continue;
    Value* select = use.user->result();
    if (select->region() == next.value->region() &&
        Rows{select, next.axes}.oneRow() == next.oneRow() &&
        (!best || select->uses().size() > best->first->uses().size()))
      best = Select(select, guard->flag);
  }
  return best;
}

// A flag, from a select soon after `next`, without which `next` does not matter.
std::optional<RowFlag> flagAfter(const Rows& next) {
  if (!next.value) return std::nullopt;
  for (const Node* node : Cone(*next.value->region(), {next.value}).nodes) {
    for (int i = 0; i < (node->is(Op::Where) ? 1 : node->is(Op::Mul) ? 2 : 0); ++i) {
      std::optional<RowFlag> flag = rowFlagOf(node->operand(i), node->result()->rank());
      if (!flag || (flag->rowAxis >= 0 && flag->rowAxis != next.axes[0])) continue;
      if (mattersOnlyUnder(next, *flag)) return flag;
      flag->negated ^= true;
      if (mattersOnlyUnder(next, *flag)) return flag;
    }
  }
  return std::nullopt;
}

// A step with the selects that keep the old states for some rows. In a masked chain, the last
// step has only those that something reads.
Link linkOf(const Step& step, bool isMasked = false) {
  const std::optional<Select> h = selectAfter(step.hNext, step.h.value);
  std::optional<Select> c = selectAfter(step.cNext, step.c.value);
  if (h && c && c->second != h->second) c.reset();
  Link link{step, step.hNext, step.cNext};
  if (!isMasked && !(h && (c || !step.cNext.value))) return link;
  link.step.flag = h ? h->second : c ? c->second : flagAfter(step.hNext);
  if (!link.step.flag) return link;
  link.hOut.value = h ? h->first : nullptr;
  link.cOut.value = c ? c->first : nullptr;
  return link;
}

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
class Grower {
 public:
  Grower(const Region& region, std::shared_ptr<Atoms> atoms, Step first)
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
    isPlainRnn_ = equations.kind == CellKind::Rnn;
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
      const std::optional<Step> step = stepAfter(chain.links.back());
      if (!step) break;
      const bool hasFlags = chain.links[0].step.flag.has_value();
      const Link link = linkOf(*step, hasFlags);
      if (!isFedBack) isFedBack.emplace(region_, resultsOf(chain.links.front().step));
      if (readsAny(link.step, *isFedBack) || link.step.flag.has_value() != hasFlags) break;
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
    std::vector<Rows> results = resultsIn(cone, like.width());
    std::erase_if(results, [&](const Rows& rows) {
      return rows.value->producer()->op() != like.value->producer()->op() ||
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
      return std::vector<Rows>{{select->operand(1), state.axes}, {select->operand(2), state.axes}};
    };
    const std::vector<Rows> hChoices = unguarded(model_.h);
    const std::vector<Rows> cChoices = unguarded(model_.c);
    for (size_t side = 0; side < std::min(hChoices.size(), isLstm() ? cChoices.size() : 2);
         ++side) {
      const Step step{.hNext = hChoices[side], .cNext = cChoices[isLstm() ? side : 0]};
      // A gate of an LSTM or a GRU looks like an RNN's step, but its state comes from elsewhere.
      const Node* maker = step.hNext.value->producer();
      if (isPlainRnn_ && (!maker || maker->op() != model_.hNext.value->producer()->op())) continue;
      const auto isHere = [&](const Value* v) {
        return v->producer() && v->region() == &region_ && v->rank() == model_.h.value->rank();
      };
      if (!std::ranges::all_of(resultsOf(step), isHere)) continue;
      for (Value* source : valuesBehind(resultsOf(step))) {
        const std::optional<Step> first = stepFrom(source, step);
        if (!first) continue;
        const Link link = linkOf(*first);
        if (link.hOut == model_.h && link.cOut == model_.c &&
            !readsAny(model_, Dependence(region_, resultsOf(*first))))
          return link;
      }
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
        add(isProduct(node->op()) || isCell(node->op()) ? operands : values, operand);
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
      const bool mayBeInput =
          reading_.inputs.size() == 1 && rows.width() == model_.inputs[0].rows.width();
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
  bool isPlainRnn_ = false;
  std::array<std::optional<Result<Reading>>, 3> degenerate_;
};

// Tries one value as the hidden state.
class Search {
 public:
  // Every partial sum looks like a linear RNN's step, so those are tried only for repeated weights.
  Search(const Region& region, bool isRepeated) : region_(region), isRepeated_(isRepeated) {}

  void tryState(const Rows& h) {
    const Cone cone(region_, {h.value});
    const auto atoms = std::make_shared<Atoms>();
    NormalForm form(*atoms, cone.predicate());
    form.bind(h, atoms->leaf(kHiddenState, h.width()));
    // Where an activation follows, a sum is that activation's argument and not a state.
    const bool mayBeLinear =
        isRepeated_ && std::ranges::none_of(cone.nodes | std::views::take(24),
                                            [](const Node* node) { return isActivation(*node); });
    for (const Rows& next : resultsIn(cone, h.width())) {
      const Result<Expr> expr = form.of(next);
      if (!expr) note(expr.error());
      if (expr && (mayBeLinear || !expr->isLinear()) && matchSingleState(*atoms, *expr))
        tryStep({.h = h, .hNext = next});
    }
    for (Value* candidate : cellStateCandidates(cone))
      for (const Rows& c : rowChoices(candidate)) tryStates(h, c);
  }

  Result<Chain> result() {
    const bool isOnlyAGate =
        best_ && best_->links.size() == 1 && best_->equations.kind == CellKind::Rnn;
    if (best_ && !(isOnlyAGate && refusal_)) return *best_;
    return refusal_.value_or(noMatch());
  }

 private:
  void tryStates(const Rows& h, const Rows& c) {
    const Cone cone(region_, {h.value, c.value});
    Atoms atoms;
    NormalForm form(atoms, cone.predicate());
    form.bind(h, atoms.leaf(kHiddenState, h.width()));
    form.bind(c, atoms.leaf(kCellState, c.width()));
    for (const Rows& cNext : resultsIn(cone, c.width())) {
      const Result<Expr> update = form.of(cNext);
      if (!update) continue;
      if (const Status status = matchCellUpdate(atoms, *update); !status) {
        if (status.error().reason == Reason::CellClip) note(status.error());
        continue;
      }
      for (const Rows& hNext : resultsIn(cone, h.width())) {
        const Result<Expr> output = form.of(hNext);
        if (output && matchLstm(atoms, *output, *update)) tryStep({h, c, hNext, cNext});
      }
    }
  }

  void tryStep(const Step& step) {
    Result<Chain> chain = Grower(region_, std::make_shared<Atoms>(), step).grow();
    // Every gate looks like a lone RNN step.
    const auto worthOf = [](const Chain& c) {
      return std::pair(c.links.size(), c.equations.kind != CellKind::Rnn);
    };
    if (chain && (!best_ || worthOf(*chain) > worthOf(*best_))) best_ = *std::move(chain);
  }

  void note(const Refusal& refusal) {
    if (refusal.reason == Reason::CellClip || refusal.reason == Reason::VariableWeights)
      keepTelling(refusal_, refusal);
  }

  const Region& region_;
  bool isRepeated_;
  std::optional<Chain> best_;
  std::optional<Refusal> refusal_;
};

}  // namespace

Result<Chain> chainFrom(const Node& product) {
  const auto isSharedMatrix = [](const Value* v) {
    return v && v->constant() && v->rank() >= 2 && v->uses().size() > 1;
  };
  Search search(*product.parent(),
                isSharedMatrix(product.operand(0)) || isSharedMatrix(product.operand(1)));
  Values operands;
  if (isCell(product.op())) {
    operands = {product.operand(2)};
  } else if (product.operandCount() >= 2 && product.operand(1)->constant()) {
    operands = {product.operand(0)};
  } else if (product.operand(0)->constant()) {
    operands = {product.operand(1)};
  }
  std::erase(operands, nullptr);
  for (Value* operand : operands)
    for (Value* origin : originsOf(operand))
      for (const Rows& h : rowChoices(origin)) search.tryState(h);
  return search.result();
}

std::vector<Node*> nodesOf(const Link& link) {
  const Step& step = link.step;
  const auto isGiven = [&](const Value* value) {
    return value == step.h.value || value == step.c.value || !isFloat(value->dtype()) ||
           splatOf(value) || std::ranges::any_of(step.inputs, [&](const Input& input) {
             return input.rows.value == value;
           });
  };
  return nodesBehind({link.hOut.value, link.cOut.value, step.hNext.value, step.cNext.value},
                     *link.lastNode().parent(), isGiven);
}

}  // namespace cellfuse::cells
