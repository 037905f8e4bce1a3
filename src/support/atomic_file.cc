#include "support/atomic_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <system_error>

namespace cellfuse {
namespace {

std::string followLinks(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  return realpath(path.c_str(), resolved.data()) ? resolved.data() : path;
}

// The name does not grow with the destination's, which may be as long as a name can be.
std::string temporaryBeside(const std::string& path) {
  static std::atomic<uint64_t> counter;
  return fmt::format("{}.cellfuse-{}-{}.tmp", path.substr(0, path.rfind('/') + 1), getpid(),
                     counter++);
}

}  // namespace

Result<std::unique_ptr<AtomicFile>> AtomicFile::create(const std::string& path) {
  std::unique_ptr<AtomicFile> file(new AtomicFile);
  file->path_ = path;
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    file->stream_ = std::fopen(path.c_str(), "wbe");
    if (!file->stream_) return file->cannotWrite();
    return file;
  }

  file->destination_ = followLinks(path);
  while (true) {
    std::string temporary = temporaryBeside(file->destination_);
    file->stream_ = std::fopen(temporary.c_str(), "wbex");
    if (file->stream_) {
      file->temporary_ = std::move(temporary);
      break;
    }
    if (errno != EEXIST) return file->cannotWrite();
  }
  // A private file stays private. Some file systems have no modes, which is no reason to fail.
  if (exists) fchmod(fileno(file->stream_), status.st_mode & ACCESSPERMS);
  return file;
}

AtomicFile::~AtomicFile() {
  if (stream_) std::fclose(stream_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

Status AtomicFile::append(std::string_view bytes) {
  CF_ASSERT(stream_ != nullptr);
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), stream_) != bytes.size())
    return cannotWrite();
  return ok();
}

Status AtomicFile::close() {
  if (stream_ && std::fclose(std::exchange(stream_, nullptr)) != 0) return cannotWrite();
  return ok();
}

Status AtomicFile::commit() {
  CF_TRY(close());
  if (!temporary_.empty() && std::rename(temporary_.c_str(), destination_.c_str()) != 0)
    return cannotWrite();
  temporary_.clear();
  return ok();
}

Refusal AtomicFile::cannotWrite() const {
  return refuse(Reason::Io, {}, "cannot write {}: {}", path_,
                std::generic_category().message(errno));
}

Status writeFileAtomically(const std::string& path, std::string_view bytes) {
  CF_ASSIGN(const auto file, AtomicFile::create(path));
  CF_TRY(file->append(bytes));
  return file->commit();
}

}  // namespace cellfuse
