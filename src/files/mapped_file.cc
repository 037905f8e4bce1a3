#include "files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "support/limits.h"

namespace cellfuse {
namespace {

struct Unmap {
  size_t size;
  void operator()(void* start) const { munmap(start, size); }
};

Refusal cannotRead(const std::string& path) {
  return refuse(Reason::Io, {}, "cannot read {}: {}", path, std::generic_category().message(errno));
}

Refusal notRegular(const std::string& path, const struct stat& status) {
  Refusal refusal = refuse(Reason::Io, {}, "cannot read {}: it is not a regular file", path);
  if (S_ISFIFO(status.st_mode))
    refusal.notes.emplace_back("it is a pipe; save its bytes in a file");
  return refusal;
}

Result<SharedBytes> mapDescriptor(int descriptor, const std::string& path) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return cannotRead(path);
  if (!S_ISREG(status.st_mode)) return notRegular(path, status);

  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return SharedBytes{};
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) return cannotRead(path);
  Allowance::countFile(status.st_dev, status.st_ino, size);
  return SharedBytes{{static_cast<const char*>(start), size},
                     std::shared_ptr<void>(start, Unmap{size})};
}

}  // namespace

SharedBytes SharedBytes::fromString(std::string bytes) {
  auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {*owner, owner};
}

Result<SharedBytes> mapFile(const std::string& path) {
  // Merely opening a device can set it going.
  if (struct stat status{}; stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode))
    return notRegular(path, status);
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return cannotRead(path);
  Result<SharedBytes> bytes = mapDescriptor(descriptor, path);
  close(descriptor);
  return bytes;
}

void releasePages(const SharedBytes& bytes) {
  if (const Unmap* mapping = std::get_deleter<Unmap>(bytes.owner))
    madvise(const_cast<void*>(bytes.owner.get()), mapping->size, MADV_DONTNEED);
}

}  // namespace cellfuse
