#include "files/file_pair.h"

#include <unistd.h>

#include <filesystem>

namespace cellfuse {
namespace {

namespace fs = std::filesystem;
using Staged = Result<std::unique_ptr<AtomicFile>>;

Staged stage(const std::string& path, const std::function<Status(AtomicFile&)>& write) {
  CF_ASSIGN(auto file, AtomicFile::create(path));
  CF_TRY(write(*file));
  CF_TRY(file->close());
  return file;
}

Staged stageModel(const FilePair& pair, const fs::path& dataPath) {
  return stage(pair.modelPath,
               [&](AtomicFile& file) { return file.append(pair.model(dataPath.filename())); });
}

/// Commits a model whose data was just put at `dataPath`, or else takes that away again.
Status commitOrRemove(AtomicFile& model, const std::string& dataPath) {
  Status status = model.commit();
  if (!status) unlink(dataPath.c_str());
  return status;
}

}  // namespace

Status writeFilePair(const FilePair& pair) {
  CF_ASSIGN(const auto data, stage(pair.dataPath, pair.writeData));
  CF_ASSIGN(const auto model, stageModel(pair, pair.dataPath));
  std::error_code error;
  if (!fs::exists(pair.dataPath, error)) {
    CF_TRY(data->commit());
    return commitOrRemove(*model, pair.dataPath);
  }

  // Two files cannot be replaced at once, and the earlier model would load the new data without
  // complaint. So a new model that knows the data by a second name takes over first.
  std::string interimPath;
  for (int number = 0; number == 0 || fs::exists(fs::symlink_status(interimPath, error)); ++number)
    interimPath = fmt::format("{}.new-{}", pair.dataPath, number);
  CF_ASSIGN(const auto interimModel, stageModel(pair, interimPath));
  if (!data->linkAs(interimPath)) {
    CF_ASSIGN(const auto copy, stage(interimPath, pair.writeData));
    CF_TRY(copy->commit());
  }
  CF_TRY(commitOrRemove(*interimModel, interimPath));
  CF_TRY(data->commit());
  CF_TRY(model->commit());
  unlink(interimPath.c_str());
  return ok();
}

}  // namespace cellfuse
