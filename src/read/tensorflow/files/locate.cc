#include "read/tensorflow/files/locate.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "read/common/tensorflow/schema/messages.pb.h"
#include "read/common/tensorflow/schema/parse.h"
#include "read/tensorflow/files/checkpoint.h"
#include "support/mapped_file.h"
#include "support/wire.h"

namespace cellfuse::tf {
namespace {

namespace fs = std::filesystem;
using Located = std::optional<Result<ModelFiles>>;

bool isFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

fs::path folderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// A delimited field among the first few of a message; empty if there is none.
std::string_view earlyField(std::string_view message, uint64_t number) {
  for (int i = 0; i < 4; ++i) {
    const std::optional<WireField> field = takePartialField(message);
    if (!field) break;
    if (field->number == number && field->delimited) return field->payload;
  }
  return {};
}

bool isGraph(std::string_view message) {
  const std::string_view node = earlyField(message, proto::Graph::kNodeFieldNumber);
  const std::string_view op = earlyField(node, proto::Node::kOpFieldNumber);
  return !op.empty() && !earlyField(node, proto::Node::kNameFieldNumber).empty() &&
         std::ranges::all_of(op, [](unsigned char c) { return std::isgraph(c) != 0; });
}

bool isMetaGraph(std::string_view message) {
  return isGraph(earlyField(message, proto::MetaGraph::kGraphDefFieldNumber));
}

std::optional<ModelFiles> identify(std::string_view bytes) {
  const std::string_view field = firstTextField(bytes);
  if (field == "node" || field == "library" || field == "versions")
    return ModelFiles{Container::GraphDef, true};
  if (field == "meta_info_def" || field == "graph_def")
    return ModelFiles{Container::MetaGraph, true};
  if (field == "saved_model_schema_version" || field == "meta_graphs")
    return ModelFiles{Container::SavedModel, true};
  if (isGraph(bytes)) return ModelFiles{Container::GraphDef};
  if (isMetaGraph(bytes)) return ModelFiles{Container::MetaGraph};
  if (isMetaGraph(earlyField(bytes, proto::SavedModel::kMetaGraphsFieldNumber)))
    return ModelFiles{Container::SavedModel};
  return std::nullopt;
}

// Hidden files are left out: macOS adds "._name" beside each file of an archive.
std::vector<fs::path> filesIn(const fs::path& folder, std::string_view extension) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    if (entry->path().extension() == extension &&
        !entry->path().filename().string().starts_with('.'))
      files.push_back(entry->path());
  std::ranges::sort(files);
  return files;
}

std::string checkpointBeside(const fs::path& graph, Container container) {
  if (container == Container::GraphDef) return {};
  if (container == Container::SavedModel) return graph.parent_path() / "variables" / "variables";
  // A graph is often saved once, and its variables under other names.
  const std::vector<fs::path> indices = filesIn(folderOf(graph), ".index");
  const bool isOnlyPair = indices.size() == 1 && filesIn(folderOf(graph), ".meta").size() <= 1 &&
                          oneFileCheckpointAt(fs::path(graph).replace_extension()).empty();
  return fs::path(isOnlyPair ? indices.front() : graph).replace_extension();
}

Located locateGraph(const fs::path& path) {
  const Result<SharedBytes> file = mapFile(path);
  std::optional<ModelFiles> files = file ? identify(file->view) : std::nullopt;
  if (!files) return std::nullopt;
  files->graph = path;
  files->checkpoint = checkpointBeside(path, files->container);
  return *files;
}

Result<ModelFiles> requireGraph(const fs::path& path) {
  CF_TRY(mapFile(path));
  if (Located files = locateGraph(path)) return *files;
  return refuse(Reason::MalformedModel, {}, "{} holds no TensorFlow graph", path.string());
}

Located locateSavedModel(const fs::path& folder) {
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"})
    if (isFile(folder / name)) return requireGraph(folder / name);
  return std::nullopt;
}

Result<ModelFiles> locateCheckpoint(const std::string& prefix) {
  fs::path graph = prefix + ".meta";
  if (!isFile(graph)) {
    if (fs::path(prefix).filename() == "variables")
      if (Located files = locateSavedModel((folderOf(prefix) / "..").lexically_normal()))
        return *files;
    const std::vector<fs::path> graphs = filesIn(folderOf(prefix), ".meta");
    if (graphs.size() != 1)
      return refuse(Reason::UnsupportedFeature, {},
                    "the checkpoint holds weights but no graph: {} is missing", graph.string())
          .note("TensorFlow 2 saves no graph with a checkpoint; export a SavedModel instead");
    graph = graphs.front();
  }
  CF_ASSIGN(ModelFiles files, requireGraph(graph));
  files.checkpoint = prefix;
  return files;
}

// The file `checkpoint` names the newest checkpoint, often by its path on another machine.
Located locateNewest(const fs::path& state) {
  const Result<SharedBytes> file = mapFile(state);
  proto::CheckpointState parsed;
  if (!file || firstTextField(file->view) != "model_checkpoint_path" ||
      !parseText(file->view, parsed))
    return std::nullopt;
  const std::string& newest = parsed.model_checkpoint_path();
  const std::string prefix =
      withoutShardSuffix(state.parent_path() / newest.substr(newest.find_last_of("/\\") + 1));
  if (!isFile(prefix + ".index") && !isFile(prefix + ".meta") &&
      oneFileCheckpointAt(prefix).empty())
    return std::nullopt;
  return locateCheckpoint(prefix);
}

Located locateInFolder(const fs::path& folder) {
  if (Located files = locateSavedModel(folder)) return files;
  if (Located files = locateNewest(folder / "checkpoint")) return files;
  std::vector<fs::path> indices = filesIn(folder, ".index");
  if (indices.empty()) return std::nullopt;
  if (indices.size() == 1) return locateCheckpoint(indices.front().replace_extension());
  Refusal refusal = refuse(Reason::AmbiguousInterface, {}, "name one of the folder's checkpoints");
  for (fs::path& index : indices) refusal.notes.push_back(index.replace_extension());
  return refusal;
}

}  // namespace

Located locateModel(const std::string& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored))
    if (Located files = locateInFolder(path)) return files;
  if (Located files = locateGraph(path)) return files;
  if (Located files = locateNewest(path)) return files;
  if (!isFile(path) && (isFile(path + ".index") || isFile(path + ".meta")))
    return locateCheckpoint(path);
  const fs::path file = path;
  if (isFile(path) &&
      (file.extension() == ".index" || file.extension().string().starts_with(".data-")))
    return locateCheckpoint(fs::path(file).replace_extension());
  if (const std::string prefix = withoutShardSuffix(path);
      (prefix != path || isFile(path)) && !oneFileCheckpointAt(prefix).empty())
    return locateCheckpoint(prefix);
  if (!isFile(path)) return std::nullopt;
  if (file.filename() == "keras_metadata.pb" || file.filename() == "fingerprint.pb")
    return locateSavedModel(file.parent_path());
  return std::nullopt;
}

}  // namespace cellfuse::tf
