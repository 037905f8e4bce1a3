#include "read/keras/files/saved_keras.h"

#include "read/keras/files/archive.h"
#include "read/keras/files/keras1.h"
#include "read/keras/files/merged_models.h"
#include "read/keras/files/weights.h"
#include "read/keras/reader.h"
#include "read/keras/rejection.h"

namespace cellfuse {
namespace keras {
namespace {

constexpr const char* kDescription = "config.json";
constexpr const char* kMetadata = "metadata.json";
constexpr const char* kWeights = "model.weights.h5";

std::optional<std::string> rootText(const Hdf5File& file, const std::string& attribute) {
  for (const char* object : {"", "model_weights"})
    if (const auto texts = file.texts(object, attribute); texts && texts->size() == 1)
      return texts->front();
  return std::nullopt;
}

Refusal withoutDescription(const Hdf5File& file) {
  const bool hasWeights = file.texts("", "layer_names") || file.texts("", "layer_names0") ||
                          file.paths().contains("vars") || file.paths().contains("layers");
  if (!hasWeights) return refuse(Reason::UnknownFormat, {}, "this HDF5 file holds no Keras model");
  return refuse(Reason::UnknownFormat, {}, "this Keras file holds only weights, not the model")
      .note("build the model, call load_weights, and save all of it with model.save");
}

SavedKeras loadH5(const Hdf5File& file) {
  const auto json = rootText(file, "model_config");
  if (!json) throw Rejection(withoutDescription(file));
  SavedKeras saved{.format = "keras-h5",
                   .version = Version::parse(rootText(file, "keras_version").value_or("1.0")),
                   .description = std::make_unique<Config>(Config::parse(*json))};
  const auto backend = rootText(file, "backend");
  saved.fromTheano = backend ? *backend == "theano" : !hasTensorFlowNames(file);
  if (saved.version.generation == 1) upgradeKeras1(*saved.description);
  inlineMergedModels(*saved.description);
  saved.model = describeModel(*saved.description, saved.version);
  bindListedWeights(*saved.model, file);
  return saved;
}

SavedKeras loadArchive(const Archive& archive) {
  const Config metadata = Config::parse(archive.read(kMetadata).view);
  SavedKeras saved{
      .format = "keras",
      .version = Version::parse(metadata.at("keras_version").text()),
      .description = std::make_unique<Config>(Config::parse(archive.read(kDescription).view))};
  if (!archive.has(kWeights) && archive.has("model.weights.npz"))
    unsupported("its weights are in NumPy's format; save it again with the default, HDF5");
  saved.model = describeModel(*saved.description, saved.version);
  withHdf5(archive.read(kWeights),
           [&](const Hdf5File& file) { bindWeightsByPath(*saved.model, file); });
  return saved;
}

}  // namespace

SavedKeras loadKeras(const SharedBytes& file, const std::string& path) {
  if (!looksLikeHdf5(file.view)) return loadArchive(Archive(file, path));
  SavedKeras saved;
  withHdf5(file, [&](const Hdf5File& opened) { saved = loadH5(opened); });
  return saved;
}

}  // namespace keras

bool looksLikeKeras(const SharedBytes& file, const std::string& path) {
  using namespace keras;
  if (looksLikeHdf5(file.view)) return true;
  if (!file.view.empty() && !looksLikeZip(file.view)) return false;
  try {
    const Archive archive(file, path);
    return archive.has(kDescription) && (archive.has(kMetadata) || archive.has(kWeights));
  } catch (const Rejection&) {
    // Claim a damaged archive that starts as Keras's do, so that the damage is reported.
    return file.view.substr(0, 100).find(kMetadata) != std::string_view::npos;
  }
}

}  // namespace cellfuse
