#include "read/tensorflow/files/locate.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "files/lookalikes.h"
#include "read/common/tensorflow/schema/messages.pb.h"
#include "read/common/tensorflow/schema/parse.h"
#include "read/tensorflow/files/checkpoint.h"
#include "read/tensorflow/reader.h"
#include "support/wire.h"

namespace cellfuse {
namespace tf {
namespace {

namespace fs = std::filesystem;
using Located = std::optional<ModelFiles>;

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

// The container and the format of a graph, without the paths.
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

bool isCheckpointSuffix(std::string_view suffix) {
  const std::string lower = lowerCase(suffix);
  return lower == ".index" || lower.starts_with(".data-");
}

std::vector<fs::path> filesIn(FileTree& tree, const fs::path& folder, std::string_view extension) {
  std::vector<fs::path> files;
  for (const std::string& name : tree.namesIn(folder))
    if (!isHiddenName(name) && lowerCase(name).ends_with(extension)) files.push_back(folder / name);
  return files;
}

std::string checkpointBeside(FileTree& tree, const fs::path& graph, Container container) {
  if (container == Container::GraphDef) return {};
  if (container == Container::SavedModel) return graph.parent_path() / "variables" / "variables";
  // A graph is often saved once, and its variables under other names.
  const std::vector<fs::path> indices = filesIn(tree, folderOf(graph), ".index");
  const bool isOnlyPair = indices.size() == 1 &&
                          filesIn(tree, folderOf(graph), ".meta").size() <= 1 &&
                          oneFileCheckpointAt(tree, fs::path(graph).replace_extension()).empty();
  return fs::path(isOnlyPair ? indices.front() : graph).replace_extension();
}

Located locateGraph(FileTree& tree, const fs::path& path) {
  const Result<SharedBytes> file = tree.read(path);
  std::optional<ModelFiles> files = file ? identify(file->view) : std::nullopt;
  if (!files) return std::nullopt;
  files->graph = path;
  files->checkpoint = checkpointBeside(tree, path, files->container);
  return files;
}

ModelFiles requireGraph(FileTree& tree, const fs::path& expected) {
  const std::string path = tree.spellingOf(expected);
  const SharedBytes file = orThrow(tree.read(path));
  if (Located files = locateGraph(tree, path)) return *files;
  if (const Lookalike* found = lookalikeOf(file.view))
    reject(found->refusal(Reason::MalformedModel, path));
  malformed("{} holds no TensorFlow graph", path);
}

Located locateSavedModel(FileTree& tree, const fs::path& folder) {
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"})
    if (tree.hasPart(folder / name)) return requireGraph(tree, folder / name);
  return std::nullopt;
}

ModelFiles locateCheckpoint(FileTree& tree, const std::string& prefix) {
  fs::path graph = prefix + ".meta";
  if (!tree.hasPart(graph)) {
    if (lowerCase(fs::path(prefix).filename().native()) == "variables")
      if (Located files = locateSavedModel(tree, (folderOf(prefix) / "..").lexically_normal()))
        return *files;
    const std::vector<fs::path> graphs = filesIn(tree, folderOf(prefix), ".meta");
    if (graphs.size() != 1)
      reject(
          refuse(Reason::UnsupportedFeature, {},
                 "the checkpoint holds weights but no graph: {} is missing", graph.string())
              .note("TensorFlow 2 saves no graph with a checkpoint; export a SavedModel instead"));
    graph = graphs.front();
  }
  ModelFiles files = requireGraph(tree, graph);
  files.checkpoint = prefix;
  return files;
}

bool hasIndexOrGraph(FileTree& tree, const std::string& prefix) {
  return tree.hasPart(prefix + ".index") || tree.hasPart(prefix + ".meta");
}

// The file `checkpoint` names the newest checkpoint, often by its path on another machine. Only
// the last name of that path is used, so it cannot lead out of the folder.
Located locateNewest(FileTree& tree, const fs::path& state) {
  const Result<SharedBytes> file = tree.read(state);
  if (!file || firstTextField(file->view) != "model_checkpoint_path") return std::nullopt;
  proto::CheckpointState parsed;
  try {
    parseText(file->view, parsed);
  } catch (const Rejected&) {
    return std::nullopt;
  }
  const std::string& newest = parsed.model_checkpoint_path();
  const std::string prefix =
      withoutShardSuffix(state.parent_path() / newest.substr(newest.find_last_of("/\\") + 1));
  if (prefix.find('\0') != std::string::npos ||
      (!hasIndexOrGraph(tree, prefix) && oneFileCheckpointAt(tree, prefix).empty()))
    return std::nullopt;
  return locateCheckpoint(tree, prefix);
}

Located locateInFolder(FileTree& tree, const fs::path& folder) {
  if (Located files = locateSavedModel(tree, folder)) return files;
  if (Located files = locateNewest(tree, tree.spellingOf(folder / "checkpoint"))) return files;
  std::vector<fs::path> indices = filesIn(tree, folder, ".index");
  if (indices.empty()) return std::nullopt;
  if (indices.size() == 1) return locateCheckpoint(tree, indices.front().replace_extension());
  Refusal refusal = refuse(Reason::AmbiguousInterface, {}, "name one of the folder's checkpoints");
  for (fs::path& index : indices) refusal.notes.push_back(index.replace_extension());
  reject(refusal);
}

void addCheckpointFiles(FileTree& tree, const fs::path& prefix, std::vector<std::string>& paths) {
  const fs::path folder = prefix.parent_path();
  const std::string stem = lowerCase(prefix.filename().native());
  for (const std::string& name : tree.namesIn(folder)) {
    const std::string lower = lowerCase(name);
    if (withoutShardSuffix(lower) == stem || lower == stem + ".meta" ||
        (lower.starts_with(stem) && isCheckpointSuffix(lower.substr(stem.size()))))
      paths.push_back(folder / name);
  }
}

}  // namespace

Located locateModel(FileTree& tree, const std::string& path) {
  if (tree.isFolder(path))
    if (Located files = locateInFolder(tree, path)) return files;
  if (Located files = locateGraph(tree, path)) return files;
  if (Located files = locateNewest(tree, path)) return files;
  const bool isFile = tree.isFile(path);
  if (!isFile && hasIndexOrGraph(tree, path)) return locateCheckpoint(tree, path);
  const fs::path file = path;
  if (isFile && isCheckpointSuffix(file.extension().native()))
    return locateCheckpoint(tree, fs::path(file).replace_extension());
  if (const std::string prefix = withoutShardSuffix(path);
      (prefix != path || isFile) && !oneFileCheckpointAt(tree, prefix).empty())
    return locateCheckpoint(tree, prefix);
  if (isFile && (file.filename() == "keras_metadata.pb" || file.filename() == "fingerprint.pb"))
    return locateSavedModel(tree, file.parent_path());
  return std::nullopt;
}

}  // namespace tf

bool isTensorFlowModel(FileTree& tree, const std::string& path) {
  try {
    return tf::locateModel(tree, path).has_value();
  } catch (const Rejected&) {
    return true;  // readTensorFlow says what is wrong with it.
  }
}

bool looksLikeTensorFlow(std::string_view bytes) { return tf::identify(bytes).has_value(); }

std::vector<std::string> pathsOfTensorFlow(FileTree& tree, const std::string& path) {
  using namespace tf;
  Located files;
  try {
    files = locateModel(tree, path);
  } catch (const Rejected&) {  // A model that leads to no graph still has files to lose.
  }
  if (files && files->container == Container::GraphDef) return {files->graph};
  const fs::path folder = files                 ? fs::path(files->graph).parent_path()
                          : tree.isFolder(path) ? fs::path(path)
                                                : fs::path(path).parent_path();
  std::vector<std::string> paths{folder / "checkpoint"};
  if (files) paths.push_back(files->graph);
  addCheckpointFiles(tree, files ? files->checkpoint : path, paths);
  if (!files || files->container == Container::SavedModel)
    for (const char* name : {"saved_model.pb", "saved_model.pbtxt", "fingerprint.pb",
                             "keras_metadata.pb", "variables", "assets", "assets.extra", "debug"})
      paths.push_back(folder / name);
  return paths;
}

}  // namespace cellfuse
