#include <archive.h>
#include <archive_entry.h>

#include "read/archive/members.h"

namespace cellfuse::archives {
namespace {

using namespace std::string_view_literals;

Refusal damagedTar() {
  return refuse(Reason::MalformedModel, {}, "the tar archive is cut short or damaged");
}

/// libarchive gives no name in the locale's encoding if the locale cannot spell it.
std::string either(const char* inLocale, const char* inUtf8) {
  if (inLocale) return inLocale;
  return inUtf8 ? inUtf8 : "";
}

bool isWithin(std::string_view part, std::string_view whole) {
  return std::less_equal<>()(whole.begin(), part.begin()) &&
         std::less_equal<>()(part.end(), whole.end());
}

/// A view of the archive, but for a sparse file, whose holes are not stored.
Result<SharedBytes> currentBytes(archive* tar, uint64_t size, const SharedBytes& file,
                                 Budget& budget) {
  std::string filled;
  while (true) {
    const void* start = nullptr;
    size_t length = 0;
    la_int64_t offset = 0;
    const int status = archive_read_data_block(tar, &start, &length, &offset);
    if (status != ARCHIVE_OK && status != ARCHIVE_EOF) return damagedTar();
    const std::string_view block(static_cast<const char*>(start), length);
    if (length == size && isWithin(block, file.view)) return SharedBytes{block, file.owner};
    if (filled.size() != size) {
      CF_TRY(budget.spend(size));
      filled.resize(size);
    }
    if (status == ARCHIVE_EOF) return SharedBytes::fromString(std::move(filled));
    if (length > size || static_cast<uint64_t>(offset) > size - length) return damagedTar();
    block.copy(filled.data() + offset, length);
  }
}

}  // namespace

bool looksLikeTar(std::string_view bytes) {
  constexpr size_t kMagicOffset = 257;
  const std::string_view magic = bytes.substr(std::min(kMagicOffset, bytes.size()), 8);
  return magic == "ustar\00000"sv || magic == "ustar  \0"sv;
}

Result<Members> tarMembers(const SharedBytes& file, Budget& budget) {
  const std::unique_ptr<archive, int (*)(archive*)> tar(archive_read_new(), archive_read_free);
  if (!tar) throw std::bad_alloc();
  archive_read_support_format_tar(tar.get());
  if (archive_read_open_memory(tar.get(), file.view.data(), file.view.size()) != ARCHIVE_OK)
    return damagedTar();

  Members members;
  while (true) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(tar.get(), &entry);
    if (status == ARCHIVE_EOF) return members;
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) return damagedTar();
    if (members.size() == kMostMembers) return tooManyMembers();
    Member& member = members.emplace_back();
    member.name = either(archive_entry_pathname(entry), archive_entry_pathname_utf8(entry));
    member.target = either(archive_entry_hardlink(entry), archive_entry_hardlink_utf8(entry));
    const auto type = archive_entry_filetype(entry);
    if (!member.target.empty()) {
      member.type = Member::Type::HardLink;
    } else if (type == AE_IFLNK) {
      member.type = Member::Type::SymbolicLink;
      member.target = either(archive_entry_symlink(entry), archive_entry_symlink_utf8(entry));
    } else if (type == AE_IFREG) {
      CF_ASSIGN(const SharedBytes bytes,
                currentBytes(tar.get(), archive_entry_size(entry), file, budget));
      member.load = [bytes] { return bytes; };
    } else {
      member.type = type == AE_IFDIR ? Member::Type::Folder : Member::Type::Other;
    }
  }
}

}  // namespace cellfuse::archives
