#include <sys/stat.h>
#include <zip.h>

#include <climits>

#include "read/archive/members.h"

namespace cellfuse::archives {
namespace {

/// After so many bytes, the packed ones that were read stop taking memory.
constexpr uint64_t kReadSize = uint64_t{8} << 20;

/// An open archive, with the bytes that libzip reads it from.
struct Zip {
  SharedBytes file;
  std::unique_ptr<zip_t, void (*)(zip_t*)> handle{nullptr, zip_discard};
};

Refusal damagedZip() {
  return refuse(Reason::MalformedModel, {}, "the zip archive is cut short or damaged");
}

Result<SharedBytes> unpack(const Zip& zip, const zip_stat_t& entry) {
  if (entry.encryption_method != ZIP_EM_NONE)
    return refuse(Reason::UnsupportedFeature, {}, "the zip archive needs a password")
        .note("unpack it first");
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> stream(
      zip_fopen_index(zip.handle.get(), entry.index, 0), zip_fclose);
  if (!stream)
    return refuse(Reason::MalformedModel, {}, "{} cannot be unpacked: {}", entry.name,
                  zip_strerror(zip.handle.get()))
        .note("try unpacking the archive first");
  // The checksum is only verified by a read past the end.
  const uint64_t capacity = entry.size + 1;
  const std::shared_ptr<char[]> bytes(new char[capacity]);
  uint64_t filled = 0;
  for (zip_int64_t got = 1; got > 0 && filled < capacity; filled += got) {
    got = zip_fread(stream.get(), bytes.get() + filled, std::min(capacity - filled, kReadSize));
    if (static_cast<uint64_t>(got) == kReadSize) releasePages(zip.file);
    if (got < 0)
      return refuse(Reason::MalformedModel, {}, "{} is damaged: {}", entry.name,
                    zip_file_strerror(stream.get()));
  }
  if (filled != entry.size)
    return refuse(Reason::MalformedModel, {}, "{} is not of the size that the archive records",
                  entry.name);
  return SharedBytes{{bytes.get(), filled}, bytes};
}

bool isSymbolicLink(const Zip& zip, zip_uint64_t index) {
  zip_uint8_t system = 0;
  zip_uint32_t attributes = 0;
  return zip_file_get_external_attributes(zip.handle.get(), index, 0, &system, &attributes) == 0 &&
         system == ZIP_OPSYS_UNIX && S_ISLNK(attributes >> 16);
}

}  // namespace

bool looksLikeZip(std::string_view bytes) {
  return bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06");
}

Result<Members> zipMembers(const SharedBytes& file, const std::shared_ptr<Budget>& budget) {
  const auto zip = std::make_shared<Zip>(Zip{file});
  zip_source_t* source = zip_source_buffer_create(file.view.data(), file.view.size(), 0, nullptr);
  if (!source) throw std::bad_alloc();
  zip->handle.reset(zip_open_from_source(source, ZIP_RDONLY, nullptr));
  if (!zip->handle) {
    zip_source_free(source);
    return damagedZip();
  }
  const auto count = static_cast<size_t>(zip_get_num_entries(zip->handle.get(), 0));
  if (count > kMostMembers) return tooManyMembers();

  Members members(count);
  for (size_t i = 0; i < count; ++i) {
    zip_stat_t entry;
    if (zip_stat_index(zip->handle.get(), i, 0, &entry) != 0) return damagedZip();
    Member& member = members[i];
    member.name = entry.name;
    std::ranges::replace(member.name, '\\', '/');  // As Windows PowerShell writes them.
    member.load = [zip, entry, budget, isPaid = false]() mutable -> Result<SharedBytes> {
      if (!isPaid) CF_TRY(budget->spend(entry.size));
      isPaid = true;
      return unpack(*zip, entry);
    };
    if (member.name.ends_with('/')) {
      member.type = Member::Type::Folder;
    } else if (isSymbolicLink(*zip, i) && entry.size < PATH_MAX) {
      CF_ASSIGN(const SharedBytes target, member.load());
      member.type = Member::Type::SymbolicLink;
      member.target = target.view;
    }
  }
  return members;
}

}  // namespace cellfuse::archives
