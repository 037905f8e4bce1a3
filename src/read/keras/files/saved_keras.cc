#include "read/keras/files/saved_keras.h"

#include <algorithm>

#include "files/lookalikes.h"
#include "read/common/rejection.h"
#include "read/keras/files/old_releases.h"
#include "read/keras/files/weights.h"
#include "read/keras/reader.h"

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
  if (!json) reject(withoutDescription(file));
  SavedKeras saved{.format = "keras-h5",
                   .version = Version::parse(rootText(file, "keras_version").value_or("1.0")),
                   .description = std::make_unique<Config>(Config::parse(*json))};
  const auto backend = rootText(file, "backend");
  const auto isTensorFlowName = [](const std::string& path) { return path.ends_with(":0"); };
  saved.fromTheano =
      backend ? *backend == "theano" : std::ranges::none_of(file.paths(), isTensorFlowName);
  if (saved.version.generation == 1) upgradeKeras1(*saved.description);
  inlineMergedModels(*saved.description);
  saved.model = describeModel(*saved.description, saved.version);
  bindListedWeights(*saved.model, file);
  return saved;
}

/// The members of a .keras file, or of the folder that it was unpacked into.
struct Archive {
  FileTree& tree;
  const std::string& folder;

  bool has(const char* member) const { return tree.hasPart(folder + '/' + member); }
  SharedBytes read(const char* member) const {
    if (!has(member)) malformed("the Keras archive has no {}", member);
    const std::string description = tree.spellingOf(folder + '/' + kDescription);
    SharedBytes bytes = orThrow(tree.readPart(folder + '/' + member, description));
    if (bytes.view.empty()) reject(lookalikeOf({})->refusal(Reason::MalformedModel, member));
    return bytes;
  }
  Config json(const char* member) const {
    const SharedBytes bytes = read(member);
    return at(member, [&] { return Config::parse(bytes.view); });
  }
};

SavedKeras loadArchive(const Archive& archive) {
  const Config metadata = archive.json(kMetadata);
  SavedKeras saved{.format = "keras",
                   .version = Version::parse(metadata.at("keras_version").text()),
                   .description = std::make_unique<Config>(archive.json(kDescription))};
  if (!archive.has(kWeights) && archive.has("model.weights.npz"))
    unsupported("its weights are in NumPy's format; save it again with the default, HDF5");
  saved.model = describeModel(*saved.description, saved.version);
  withHdf5(archive.read(kWeights),
           [&](const Hdf5File& file) { bindWeightsByPath(*saved.model, file); });
  return saved;
}

}  // namespace

SavedKeras loadKeras(FileTree& tree, const std::string& path) {
  if (tree.isFolder(path)) return loadArchive({tree, path});
  SavedKeras saved;
  withHdf5(orThrow(tree.read(path)), [&](const Hdf5File& opened) { saved = loadH5(opened); });
  return saved;
}

}  // namespace keras

bool looksLikeHdf5(std::string_view bytes) { return bytes.starts_with("\x89HDF\r\n\x1a\n"); }

bool isKerasModel(FileTree& tree, const std::string& path) {
  using namespace keras;
  if (!tree.isFolder(path)) {
    const Result<SharedBytes> file = tree.read(path);
    return file && looksLikeHdf5(file->view);
  }
  const Archive archive{tree, path};
  return archive.has(kDescription) && (archive.has(kMetadata) || archive.has(kWeights));
}

std::vector<std::string> pathsOfKeras(const std::string& path) {
  using namespace keras;
  std::vector<std::string> paths;
  for (const char* member : {kDescription, kMetadata, kWeights, "assets"})
    paths.push_back(path + '/' + member);
  return paths;
}

}  // namespace cellfuse
