#include <algorithm>
#include <unordered_set>

#include "ir/attributes.h"
#include "read/keras/files/weights.h"
#include "read/keras/rejection.h"

namespace cellfuse::keras {
namespace {

enum class Direction : uint8_t { None, Forward, Backward };

struct Place {
  LayerSpec* layer;
  size_t slot;
  bool trainable;
  Direction direction = Direction::None;
};

/// Every weight in and below `layer`, in the order of the layers.
void collectPlaces(LayerSpec& layer, bool frozen, std::unordered_set<const LayerSpec*>& seen,
                   std::vector<Place>& places) {
  if (!seen.insert(&layer).second) return;
  frozen |= !layer.isModel() && !layer.config()["trainable"].flag(true);
  for (size_t i = 0; i < layer.slots.size(); ++i)
    places.push_back({&layer, i, !frozen && layer.slots[i].trainable});
  for (const auto& child : layer.children) {
    const size_t first = places.size();
    collectPlaces(*child.layer, frozen, seen, places);
    for (size_t i = first; layer.className == "Bidirectional" && i < places.size(); ++i)
      places[i].direction =
          child.attribute == "forward_layer" ? Direction::Forward : Direction::Backward;
  }
}

Direction directionNamedIn(const std::string& name) {
  // One more than the position, so that "not found" is the least.
  const size_t forward = ("/" + name).rfind("/forward_") + 1;
  const size_t backward = ("/" + name).rfind("/backward_") + 1;
  if (forward == backward) return Direction::None;
  return forward > backward ? Direction::Forward : Direction::Backward;
}

/// Keras 2 does not record that one direction is frozen, though that moves its weights.
bool directionsLineUp(const std::vector<Place>& places, const Strings& names) {
  if (std::ranges::all_of(places, [](const Place& p) { return p.direction == Direction::None; }))
    return true;
  for (size_t i = 0; i < places.size(); ++i) {
    const Direction named = directionNamedIn(names[i]);
    if (named != Direction::None && named != places[i].direction) return false;
  }
  return true;
}

/// Names cannot place a weight, but they do show which ones are batch statistics.
bool statisticsLineUp(const std::vector<Place>& places, const Strings& names) {
  for (size_t i = 0; i < places.size(); ++i) {
    const std::string leaf = names[i].substr(names[i].rfind('/') + 1);
    const bool isNamedSo = leaf.find("moving_mean") != std::string::npos ||
                           leaf.find("moving_variance") != std::string::npos;
    if (isNamedSo && places[i].layer->slots[places[i].slot].trainable) return false;
  }
  return true;
}

/// A list that is too long for one attribute is split into name0, name1, ...
Strings listAt(const Hdf5File& file, const std::string& group, const std::string& name) {
  if (auto whole = file.texts(group, name)) return *std::move(whole);
  Strings list;
  for (int part = 0; const auto texts = file.texts(group, name + std::to_string(part)); ++part)
    list.insert(list.end(), texts->begin(), texts->end());
  return list;
}

void bindLayer(LayerSpec& layer, const std::string& group, const Hdf5File& file) {
  std::unordered_set<const LayerSpec*> seen;
  std::vector<Place> byLayer;
  collectPlaces(layer, false, seen, byLayer);
  const Strings names = listAt(file, group, "weight_names");
  const auto isLowRank = [](const std::string& name) {
    return name.find("/lora_") != std::string::npos;
  };
  if (names.size() != byLayer.size() && std::ranges::any_of(names, isLowRank))
    unsupported("it has LoRA weights; save the model as .keras, which merges them");
  if (names.size() != byLayer.size())
    malformed("the file has {} weights for this layer, whose settings call for {}", names.size(),
              byLayer.size());

  // Keras lists the trainable weights first; a few releases, and frozen models, go by layer.
  std::vector<Place> places = byLayer;
  std::ranges::stable_partition(places, &Place::trainable);
  const bool isFrozenModel = layer.isModel() && !layer.config()["trainable"].flag(true);
  if (!statisticsLineUp(places, names) || (isFrozenModel && statisticsLineUp(byLayer, names)))
    places = byLayer;
  if (!directionsLineUp(places, names))
    std::ranges::stable_partition(places, [](const Place& place) {
      return place.trainable && place.direction != Direction::Forward;
    });
  if (!statisticsLineUp(places, names) || !directionsLineUp(places, names))
    malformed("the order of this layer's weights does not fit which of them are frozen");

  for (size_t i = 0; i < places.size(); ++i) {
    LayerSpec& owner = *places[i].layer;
    owner.weights.resize(owner.slots.size());
    owner.weights[places[i].slot] = file.tensor(group + "/" + names[i]);
  }
}

}  // namespace

void bindListedWeights(LayerSpec& model, const Hdf5File& file) {
  for (const auto& child : model.children) {
    LayerSpec& layer = *child.layer;
    try {
      bindLayer(layer, "model_weights/" + layer.name, file);
    } catch (const Rejection& rejection) {
      layer.weightProblem = rejection.refusal;
    }
  }
}

bool hasTensorFlowNames(const Hdf5File& file) {
  return std::ranges::any_of(file.paths(), [](const std::string& p) { return p.ends_with(":0"); });
}

}  // namespace cellfuse::keras
