#include "report/locate.h"

#include <algorithm>
#include <unordered_map>
#include "ir/cell.h"

namespace cellfuse::report {
namespace {

using Mark = Sketch::Mark;
using Marks = std::vector<const Mark*>;

constexpr size_t kMostLayers = 48;

/// The name of a layer's loop or operator, and whether it can only be an operator.
using Key = std::pair<std::string_view, bool>;

class Locator {
 public:
  Locator(const Sketch& sketch, Side side, std::span<const Layer> layers, const StepsByCell& steps)
      : sketch_(sketch), side_(side), layers_(layers), steps_(steps) {
    for (const Mark& mark : sketch.marks) named_[mark.name].push_back(&mark);
    for (const Layer& layer : layers)
      for (const Key& key : keysOf(layer)) turns_.push_back(claims_[key]++);
  }

  std::vector<Place> locate() const {
    const auto recurrent = static_cast<size_t>(std::ranges::count_if(layers_, &Layer::isRecurrent));
    size_t roomForOthers = kMostLayers - std::min(recurrent, kMostLayers);
    std::vector<Place> places;
    auto turn = turns_.begin();
    for (size_t i = 0, tried = 0; i < layers_.size() && tried < kMostLayers; ++i) {
      const Layer& layer = layers_[i];
      const bool isShown = layer.isRecurrent || roomForOthers > 0;
      if (isShown && !layer.isRecurrent) --roomForOthers;
      tried += isShown ? 1 : 0;
      Place place{.layer = i};
      for (const Key& key : keysOf(layer))
        if (const size_t own = *turn++; isShown) add(layer, key, own, place);
      if (!place.items.empty()) places.push_back(std::move(place));
    }
    return places;
  }

 private:
  std::vector<Key> keysOf(const Layer& layer) const {
    if (side_ == Side::Result) return {{layer.name, !layer.refusal}};
    std::vector<Key> keys{{layer.name, false}};
    for (size_t i = 1; i < layer.cells.size(); ++i) keys.emplace_back(layer.cells[i].name, false);
    return keys;
  }

  const Marks& named(std::string_view name) const {
    static const Marks kNone;
    const auto found = named_.find(name);
    return found == named_.end() ? kNone : found->second;
  }

  // A loop without weights may be one that only holds outputs over masked steps.
  Marks anchorsOf(const Layer& layer, const Key& key) const {
    Marks anchors;
    const auto collect = [&](Mark::Kind kind) {
      for (const Mark* mark : named(key.first))
        if (mark->kind == kind) anchors.push_back(mark);
    };
    if (key.second || (side_ == Side::Source && formNamed(layer.form) == CellForm::Operator))
      collect(Mark::Kind::Cell);
    if (anchors.empty()) collect(Mark::Kind::LoopWithWeights);
    if (anchors.empty()) collect(Mark::Kind::Loop);
    return anchors;
  }

  void add(const Layer& layer, const Key& key, size_t turn, Place& place) const {
    const auto steps = side_ == Side::Source ? steps_.find(key.first) : steps_.end();
    if (steps != steps_.end() && formNamed(layer.form) != CellForm::Loop &&
        formNamed(layer.form) != CellForm::Operator) {
      place.steps = steps->second.count;
      for (const std::string& name : steps->second.nodeNames) addAll(named(name), place);
      return;
    }
    const Marks anchors = anchorsOf(layer, key);
    if (anchors.empty()) {
      addStepsOf(key.first, place);
      return;
    }
    // Layers of one name share out what has that name: one loop for all, or one or two for each.
    const size_t claims = claims_.at(key);
    const size_t first = turn * anchors.size() / claims;
    const size_t end = std::max(first + 1, (turn + 1) * anchors.size() / claims);
    for (size_t i = first; i < end; ++i) place.items.push_back(anchors[i]->item);
    // What a reader put around it is part of the same node or layer of the source.
    if (side_ == Side::Source && first == 0 && end == anchors.size())
      addAll(named(key.first), place);
  }

  // Steps that were not fused show in the products that share one matrix.
  void addStepsOf(std::string_view name, Place& place) const {
    const Marks& marks = named(name);
    addAll(marks, place);
    const auto product = std::ranges::find_if(marks, &Mark::matrix);
    if (product == marks.end()) return;
    place.steps = 0;
    // Earlier products with it may be the steps of a layer that was fused.
    for (const Mark& mark : std::span(*product, std::to_address(sketch_.marks.end()))) {
      if (mark.matrix != (*product)->matrix) continue;
      place.items.push_back(mark.item);
      ++place.steps;
    }
  }

  static void addAll(const Marks& marks, Place& place) {
    for (const Mark* mark : marks) place.items.push_back(mark->item);
  }

  const Sketch& sketch_;
  Side side_;
  std::span<const Layer> layers_;
  const StepsByCell& steps_;
  std::unordered_map<std::string_view, Marks> named_;
  std::map<Key, size_t> claims_;
  std::vector<size_t> turns_;  // For each key of each layer, how many claimed it earlier.
};

}  // namespace

std::vector<Place> locateLayers(const Sketch& sketch, Side side, std::span<const Layer> layers,
                                const StepsByCell& steps) {
  return Locator(sketch, side, layers, steps).locate();
}

}  // namespace cellfuse::report
