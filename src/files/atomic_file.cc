#include "files/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <filesystem>
#include <system_error>

namespace cellfuse {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;  // As in Linux.
constexpr const char* kOwnDescriptors = "/proc/self/fd";

fs::path folderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

/// The descriptor of this process that `path` stands for, or -1.
int descriptorAt(const fs::path& path) {
  std::error_code error;
  int descriptor = -1;
  if (const std::string name = path.filename();
      fs::equivalent(folderOf(path), kOwnDescriptors, error))
    std::from_chars(name.data(), name.data() + name.size(), descriptor);
  return descriptor;
}

/// Also to a file that does not exist yet. It stops at a descriptor, such as /dev/stdout's.
fs::path followLinks(fs::path path) {
  std::error_code error;
  for (int i = 0; i < kMostLinks && fs::is_symlink(path, error) && descriptorAt(path) < 0; ++i)
    path = path.parent_path() / fs::read_symlink(path, error);
  return path;
}

/// Tries new names beside `path` until `create` succeeds with one. Empty if it fails, with errno.
/// The name does not grow with the destination's, which may be as long as a name can be.
template <class Create>
std::string createBeside(const fs::path& path, const Create& create) {
  static std::atomic<uint64_t> counter;
  while (true) {
    std::string name = path.parent_path() / fmt::format(".cellfuse-{}-{}.tmp", getpid(), counter++);
    if (create(name)) return name;
    if (errno != EEXIST) return {};
  }
}

/// A file without a name, which the system removes however we end. -1 where there are none.
int openNameless(const fs::path& folder) {
#ifdef O_TMPFILE
  if (access(kOwnDescriptors, X_OK) == 0)
    return open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, DEFFILEMODE);
#endif
  return -1;
}

}  // namespace

std::string AtomicFile::destinationOf(const std::string& path) {
  std::error_code error;
  const fs::path followed = fs::absolute(followLinks(path), error);
  const fs::path real = fs::weakly_canonical(followed, error);
  return error ? followed : real;
}

bool AtomicFile::isStream(const std::string& path) {
  struct stat status{};
  return descriptorAt(followLinks(path)) >= 0 ||
         (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode));
}

Result<std::unique_ptr<AtomicFile>> AtomicFile::create(const std::string& path) {
  std::unique_ptr<AtomicFile> file(new AtomicFile);
  file->path_ = path;
  file->destination_ = followLinks(path);
  struct stat earlier{};
  const bool exists = stat(path.c_str(), &earlier) == 0;
  if (!exists && errno != ENOENT) return file->cannotWrite();

  int descriptor = -1;
  if (const int own = descriptorAt(file->destination_); own >= 0) {
    // Opening it again would empty a file that the shell appends to.
    descriptor = fcntl(own, F_DUPFD_CLOEXEC, 0);
  } else if (exists && !S_ISREG(earlier.st_mode)) {
    descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY);
  } else {
    descriptor = openNameless(folderOf(file->destination_));
    file->isNameless_ = descriptor >= 0;
    if (!file->isNameless_)
      file->temporary_ = createBeside(file->destination_, [&](const std::string& name) {
        descriptor = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
        return descriptor >= 0;
      });
    // A private file stays private. Some file systems have no modes, which is no reason to fail.
    if (exists && descriptor >= 0) fchmod(descriptor, earlier.st_mode & ACCESSPERMS);
  }
  if (descriptor < 0) return file->cannotWrite();
  file->stream_ = fdopen(descriptor, "wb");
  if (file->stream_) return file;
  Refusal refusal = file->cannotWrite();
  ::close(descriptor);
  return refusal;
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
  if (!stream_) return ok();
  // A file without a name lives only as long as its descriptor.
  if ((isNameless_ ? std::fflush(stream_) : std::fclose(std::exchange(stream_, nullptr))) != 0)
    return cannotWrite();
  return ok();
}

bool AtomicFile::linkAs(const std::string& name) const {
  const std::string own =
      isNameless_ ? fmt::format("{}/{}", kOwnDescriptors, fileno(stream_)) : temporary_;
  return linkat(AT_FDCWD, own.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

Status AtomicFile::commit() {
  CF_TRY(close());
  if (isNameless_ && !linkAs(destination_)) {
    temporary_ = createBeside(destination_, [&](const std::string& name) { return linkAs(name); });
    if (temporary_.empty()) return cannotWrite();
  }
  if (!temporary_.empty() && std::rename(temporary_.c_str(), destination_.c_str()) != 0)
    return cannotWrite();
  temporary_.clear();
  isNameless_ = false;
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
