#include "convert/fixed_sizes.h"

#include <algorithm>

#include "ir/kept_state.h"
#include "ir/size_names.h"
#include "ops/infer/infer.h"
#include "ops/size_uses.h"

namespace cellfuse {
namespace {

constexpr const char* kSteps = "steps";

Type substituted(Type type, const std::map<std::string, Dim>& sizes) {
  Dims dims = type.shape.dims();
  for (Dim& size : dims) {
    const Strings symbols = size.symbols();
    const auto isBound = [&](const std::string& name) {
      return sizes.contains(name) && sizes.at(name).isConstant();
    };
    const auto found = sizes.find(size.symbolName().value_or(""));
    if (found != sizes.end()) {
      size = found->second;
    } else if (!symbols.empty() && std::ranges::all_of(symbols, isBound)) {
      const std::optional<int64_t> number =
          size.evaluate([&](const std::string& name) { return sizes.at(name).value(); });
      size = number ? Dim(*number) : Dim();
    }
  }
  if (type.shape.hasRank()) type.shape = dims;
  return type;
}

void substituteInPorts(Graph& graph, const std::map<std::string, Dim>& sizes) {
  for (Value* input : graph.body().arguments()) input->setType(substituted(input->type(), sizes));
  for (std::vector<Port>* ports : {&graph.inputs, &graph.outputs})
    for (Port& port : *ports) port.declared = substituted(port.declared, sizes);
}

/// An open size on one of an input's first two axes.
struct OpenSize {
  const Value* input;
  int axis;
  std::string symbol;
};

std::vector<OpenSize> openSizesOf(const Graph& graph) {
  std::vector<OpenSize> candidates;
  for (size_t i = 0; i < ownPortCount(graph.inputs); ++i) {
    const Value* input = graph.body().arguments()[i];
    for (const int axis : {0, 1})
      if (const auto symbol = input->shape()[axis].symbolName())
        candidates.push_back({input, axis, *symbol});
  }
  return candidates;
}

// Tokens have no axis of features.
bool mayBeSequence(const Type& type) {
  return type.shape.rank() >= (isInteger(type.dtype) ? 2 : 3);
}

}  // namespace

Shape FixedSizes::open(const std::string& input, const Type& type) {
  Dims dims = type.shape.dims();
  for (int axis = 0; axis < std::min(type.shape.rank(), 2); ++axis) {
    const bool mayBeSteps = opensSteps_ && dims[axis].is(1) && mayBeSequence(type);
    if (!dims[axis].isConstant() || dims[axis].is(0) || (!opensBatch_ && !mayBeSteps)) continue;
    const std::string& symbol =
        symbols_.try_emplace({input, axis}, pinnedSize(symbols_.size(), dims[axis].value()).str())
            .first->second;
    numbers_[symbol] = std::exchange(dims[axis], Dim::symbol(symbol)).value();
  }
  return type.shape.hasRank() ? dims : Shape();
}

void FixedSizes::substitute(Graph& graph, const Substitution& sizes) {
  substituteInPorts(graph, sizes);
  for (const auto& [symbol, size] : sizes) {
    if (const std::optional<std::string> other = size.symbolName())
      numbers_[*other] = numbers_.at(symbol);
    numbers_.erase(symbol);
  }
  inferGraph(graph);
}

// What is certain comes first, because an open size that must go also casts doubt on others.
FixedSizes::Substitution FixedSizes::nextBindings(const Graph& graph) const {
  const SizeUses uses(graph);
  std::vector<OpenSize> candidates = openSizesOf(graph);
  const auto isOurs = [&](const OpenSize& one) { return numbers_.contains(one.symbol); };
  const auto isSteps = [&](const OpenSize& one) {
    const SizeUses::Group group = uses.groupOf(one.symbol);
    return opensSteps_ && isOurs(one) && numbers_.at(one.symbol) == 1 && group.isWalked &&
           !group.requiredSize && mayBeSequence(one.input->type());
  };
  // An input of one element is more often a parameter than a batch of one.
  const auto batch = std::ranges::find_if(candidates, [&](const OpenSize& one) {
    const SizeUses::Group group = uses.groupOf(one.symbol);
    return !group.isMixed && !group.requiredSize &&
           !(isOurs(one) && numbers_.at(one.symbol) == 1 && one.input->rank() == 1);
  });
  // A source's variables fix its batch.
  const bool hasBatch =
      opensBatch_ && batch != candidates.end() && isOurs(*batch) && keptStatesOf(graph).empty();

  Substitution certain;
  Substitution others;
  Substitution doubted;
  for (const OpenSize& one : candidates) {
    if (!isOurs(one) || one.symbol == kSteps) continue;
    const int64_t number = numbers_.at(one.symbol);
    const SizeUses::Group group = uses.groupOf(one.symbol);
    const bool isBatch = hasBatch && uses.leaderOf(one.symbol) == uses.leaderOf(batch->symbol) &&
                         number == numbers_.at(batch->symbol);
    if (isSteps(one) && (one.axis == 1 || one.input->shape()[1] != Dim::symbol(kSteps))) {
      const std::optional<std::string> second = one.input->shape()[1].symbolName();
      if (one.axis == 1 || !second || !isSteps({one.input, 1, *second}))
        certain[one.symbol] = Dim::symbol(kSteps);
    } else if (group.isMixed || group.requiredSize) {
      certain[one.symbol] = number;
    } else if (!isBatch) {
      others[one.symbol] = number;
    } else if (one.symbol != batch->symbol &&
               (number > 1 || uses.twinOf(one.symbol) == uses.twinOf(batch->symbol))) {
      certain[one.symbol] = Dim::symbol(batch->symbol);
    } else if (group.isInDoubt) {
      doubted[one.symbol] = number;
    }
  }
  return !certain.empty() ? certain : !others.empty() ? others : doubted;
}

void FixedSizes::choose(Graph& graph) {
  const auto hasSteps = [](const OpenSize& one) { return one.symbol == kSteps; };
  opensSteps_ &= std::ranges::none_of(openSizesOf(graph), hasSteps);
  // A reader may have asked for inputs that it left out in the end.
  std::erase_if(numbers_, [&, all = openSizesOf(graph)](const auto& entry) {
    return std::ranges::count(all, entry.first, &OpenSize::symbol) == 0;
  });
  // Each round leaves fewer symbols.
  while (!numbers_.empty()) {
    const Substitution sizes = nextBindings(graph);
    if (sizes.empty()) return;
    substitute(graph, sizes);
  }
}

Dim FixedSizes::steps() const { return numbers_.contains(kSteps) ? Dim::symbol(kSteps) : Dim(); }

bool FixedSizes::bindBatch(Graph& graph) {
  Substitution sizes(numbers_.begin(), numbers_.end());
  sizes.erase(kSteps);
  if (!sizes.empty()) substitute(graph, sizes);
  return !sizes.empty();
}

bool FixedSizes::bindSteps(Graph& graph) {
  if (!steps().isKnown()) return false;
  substitute(graph, {{kSteps, 1}});
  return true;
}

void FixedSizes::releaseSteps() { numbers_.erase(kSteps); }

std::vector<Type> FixedSizes::fixedInterfaceOf(Graph& graph) const {
  const Values inputs = graph.body().arguments();
  std::vector<Type> open;
  for (Value* input : inputs) {
    open.push_back(input->type());
    input->setType(substituted(input->type(), {numbers_.begin(), numbers_.end()}));
  }
  if (!numbers_.empty()) inferGraph(graph);
  std::vector<Type> types;
  for (const Values* ports : {&inputs, &graph.body().results()})
    for (const Value* port : *ports)
      types.push_back(substituted(port->type(), {numbers_.begin(), numbers_.end()}));
  for (Value* input : inputs) input->setType(open[input->index()]);
  if (!numbers_.empty()) inferGraph(graph);
  return types;
}

void FixedSizes::declare(Graph& graph, const std::vector<Type>& interface) const {
  if (numbers_.empty()) return;
  substituteInPorts(graph, {numbers_.begin(), numbers_.end()});
  auto type = interface.begin() + std::ssize(graph.inputs);
  for (Value* output : graph.body().results())
    if (const Type& fixed = *type++; !output->constant()) output->setType(fixed);
}

}  // namespace cellfuse
