#include "report/locate.h"

#include <algorithm>
#include <map>
#include <set>

#include "report/grouping.h"

namespace cellfuse::report {
namespace {

using Block = Picture::Block;
using Item = Sketch::Item;
using Role = Item::Role;
using Indices = std::vector<size_t>;

// Side by side.
constexpr size_t kMostRuns = 3;
constexpr size_t kMostPorts = 4;
// Up to so many kinds of operator are listed in the order in which they run.
constexpr size_t kFewKinds = 4;

/// Which items carry data, and not only sizes or constants.
std::vector<bool> findData(const Sketch& sketch, const std::vector<Place>& places) {
  const std::vector<Item>& items = sketch.items;
  std::vector<bool> isData(items.size());
  for (const Place& place : places)
    for (const size_t item : place.items) isData[item] = true;
  const auto readsData = [&](const Item& item) {
    return std::ranges::any_of(item.inputs, [&](size_t input) { return bool{isData[input]}; });
  };
  for (size_t i = 0; i < items.size(); ++i)
    if (items[i].role != Role::Size && (items[i].role != Role::Node || readsData(items[i])))
      isData[i] = true;
  // An output that is a size or a constant must still come from somewhere.
  std::vector<bool> isShownAnyway(items.size());
  for (size_t i = items.size(); i-- > 0;)
    if (items[i].role == Role::Output || isShownAnyway[i])
      for (const size_t input : items[i].inputs)
        if (!isData[input]) isShownAnyway[input] = isData[input] = true;
  return isData;
}

std::vector<std::string> operatorsOf(const std::vector<const Item*>& items) {
  std::vector<const Item*> kinds;
  std::set<std::string_view> seen;
  for (const Item* item : items)
    if (seen.insert(item->label).second) kinds.push_back(item);
  if (kinds.size() > kFewKinds) std::ranges::stable_sort(kinds, std::greater(), &Item::interest);
  std::vector<std::string> labels;
  labels.reserve(kinds.size());
  for (const Item* kind : kinds) labels.push_back(kind->label);
  return labels;
}

void describe(const std::vector<const Item*>& items, Block& block) {
  for (const Item* item : items) block.nodes += item->nodes;
  const Item& first = *items.front();
  if (block.kind == Block::Kind::Inputs || block.kind == Block::Kind::Outputs) {
    for (const Item* item : items) block.labels.push_back(item->name);
    if (items.size() == 1) block.detail = first.label;
    return;
  }
  block.labels = operatorsOf(items);
  block.detail =
      first.name == items.back()->name ? first.name : first.name + " … " + items.back()->name;
  block.loops = std::ranges::count_if(
      items, [](const Item* item) { return item->label == "Loop" || item->label == "Scan"; });
}

class Collapser {
 public:
  Collapser(const Sketch& sketch, const std::vector<Place>& places)
      : items_(sketch.items),
        places_(places),
        isData_(findData(sketch, places)),
        groups_(items_.size()),
        kinds_(items_.size(), Block::Kind::Operators),
        stages_(items_.size()) {}

  Picture collapse() && {
    for (size_t i = 0; i < items_.size(); ++i) {
      for (const size_t input : items_[i].inputs)
        if (isData_[input] && isData_[i]) groups_.connect(input, i);
      if (items_[i].role == Role::Input) kinds_[i] = Block::Kind::Inputs;
      if (items_[i].role == Role::Output) kinds_[i] = Block::Kind::Outputs;
    }
    mergeLayers();
    mergeRuns();
    thin(Block::Kind::Operators, kMostRuns);
    thin(Block::Kind::Inputs, kMostPorts);
    thin(Block::Kind::Outputs, kMostPorts);
    return picture();
  }

 private:
  // Also gives each group its stage: the most layers on any path to it.
  void mergeLayers() {
    for (const Place& place : places_)
      for (const size_t item : place.items) groups_.merge(place.items.front(), item);
    const Indices order = groups_.mergeCycles();
    for (const Place& place : places_)
      kinds_[groups_.groupOf(place.items.front())] = Block::Kind::Layers;
    const Grouping::Lists sources = groups_.sources();
    for (const size_t group : order)
      for (const size_t source : sources[group])
        stages_[group] = std::max(
            stages_[group], stages_[source] + (kinds_[source] == Block::Kind::Layers ? 1 : 0));
  }

  // No layer lies between the operators of one stage, so merging them makes no cycle.
  void mergeRuns() {
    for (const auto& [from, to] : groups_.edges()) {
      const size_t a = groups_.groupOf(from);
      const size_t b = groups_.groupOf(to);
      if (kinds_[a] == Block::Kind::Operators && kinds_[b] == Block::Kind::Operators &&
          stages_[a] == stages_[b])
        groups_.merge(a, b);
    }
  }

  Indices shownGroups() {
    Indices shown;
    for (size_t i = 0; i < items_.size(); ++i)
      if (isData_[i] && groups_.groupOf(i) == i) shown.push_back(i);
    return shown;
  }

  /// The groups of a kind that would stand side by side.
  std::map<size_t, Indices> rowsOf(Block::Kind kind) {
    std::map<size_t, Indices> rows;
    for (const size_t group : shownGroups())
      if (kinds_[group] == kind)
        rows[kind == Block::Kind::Operators ? stages_[group] : 0].push_back(group);
    return rows;
  }

  // In the rows of more than `most` groups, merges those that are connected alike.
  void mergeAlike(Block::Kind kind, size_t most, bool bySources, bool byTargets) {
    const Grouping::Lists sources = groups_.sources();
    const Grouping::Lists targets = groups_.targets();
    for (const auto& [stage, row] : rowsOf(kind)) {
      std::map<std::pair<Indices, Indices>, size_t> firstWith;
      for (size_t i = 0; i < row.size() && row.size() > most; ++i) {
        const std::pair key(bySources ? sources[row[i]] : Indices(),
                            byTargets ? targets[row[i]] : Indices());
        groups_.merge(firstWith.emplace(key, row[i]).first->second, row[i]);
      }
    }
  }

  // Each step loses more of the truth than the one before it, and is taken only where it is needed.
  void thin(Block::Kind kind, size_t most) {
    const bool isRun = kind == Block::Kind::Operators;
    mergeAlike(kind, isRun ? 1 : most, true, true);
    if (isRun) mergeAlike(kind, most, false, true);
    if (isRun) mergeAlike(kind, most, true, false);
    for (const auto& [stage, row] : rowsOf(kind))
      for (size_t i = most; i < row.size(); ++i) groups_.merge(row[most - 1], row[i]);
  }

  size_t depthOf(size_t group) const {
    if (kinds_[group] == Block::Kind::Inputs) return 0;
    if (kinds_[group] == Block::Kind::Outputs) return SIZE_MAX;
    return 2 * stages_[group] + (kinds_[group] == Block::Kind::Layers ? 2 : 1);
  }

  Picture picture() {
    Indices shown = shownGroups();
    std::ranges::stable_sort(shown, {}, [&](size_t group) { return depthOf(group); });
    std::map<size_t, size_t> positions;
    for (const size_t group : shown) positions.emplace(group, positions.size());

    Picture picture{.blocks = std::vector<Block>(shown.size())};
    std::vector<std::vector<const Item*>> members(shown.size());
    for (size_t i = 0; i < items_.size(); ++i) {
      picture.nodes += items_[i].nodes;
      if (isData_[i]) members[positions.at(groups_.groupOf(i))].push_back(&items_[i]);
    }
    const Grouping::Lists sources = groups_.sources();
    for (size_t i = 0; i < shown.size(); ++i) {
      Block& block = picture.blocks[i];
      block.kind = kinds_[shown[i]];
      describe(members[i], block);
      for (const size_t source : sources[shown[i]]) block.inputs.push_back(positions.at(source));
      std::ranges::sort(block.inputs);
    }
    for (const Place& place : places_) {
      Block& block = picture.blocks[positions.at(groups_.groupOf(place.items.front()))];
      block.layers.push_back(place.layer);
      block.steps = std::max(block.steps, place.steps);
    }
    return picture;
  }

  const std::vector<Item>& items_;
  const std::vector<Place>& places_;
  std::vector<bool> isData_;
  Grouping groups_;
  // By group.
  std::vector<Block::Kind> kinds_;
  Indices stages_;
};

}  // namespace

Picture collapse(const Sketch& sketch, const std::vector<Place>& places) {
  return Collapser(sketch, places).collapse();
}

}  // namespace cellfuse::report
