#include "files/members.h"

#include <archive.h>
#include <archive_entry.h>
#include <isa-l/igzip_lib.h>

#include <climits>
#include <clocale>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <utility>

namespace cellfuse::archives {
namespace {

using namespace std::string_view_literals;
using Type = Member::Type;
using Reader = std::unique_ptr<archive, int (*)(archive*)>;

constexpr std::string_view kGzipStart = "\x1f\x8b\x08";
constexpr std::string_view kZipMemberStart = "PK\3\4";
constexpr std::string_view kEmptyZipStart = "PK\5\6";
constexpr size_t kZipHeaderSize = 30;
/// The decompressors count in 32 bits, so they get their input in blocks.
constexpr size_t kBlockSize = size_t{4} << 20;

Refusal damaged(std::string_view kind) {
  return refuse(Reason::MalformedModel, {}, "the {} archive is cut short or damaged", kind);
}

std::string either(const char* first, const char* second) {
  if (first) return first;
  return second ? second : "";
}

/// libarchive gives no name in the locale's encoding if the locale cannot spell it.
std::string pathOf(archive_entry* entry) {
  return either(archive_entry_pathname(entry), archive_entry_pathname_utf8(entry));
}

/// A failure to open shows when the first entry is read.
Reader openReader(std::string_view bytes, int (*supportFormat)(archive*),
                  size_t blockSize = kBlockSize, int filter = ARCHIVE_FILTER_NONE,
                  const char* options = "") {
  Reader reader(archive_read_new(), archive_read_free);
  if (!reader) throw std::bad_alloc();
  supportFormat(reader.get());
  // Left to choose, libarchive would also undo compression within compression, past our limits.
  archive_read_append_filter(reader.get(), filter);
  archive_read_set_options(reader.get(), options);
  archive_read_open_memory2(reader.get(), bytes.data(), bytes.size(), blockSize);
  return reader;
}

archive_entry* skipToEntry(const Reader& reader, size_t index) {
  archive_entry* entry = nullptr;
  for (size_t i = 0; i <= index; ++i) {
    const int status = archive_read_next_header(reader.get(), &entry);
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) return nullptr;
  }
  return entry;
}

Result<Members> listMembers(const Reader& reader, std::string_view kind,
                            const std::function<Result<Member>(archive_entry*)>& memberOf) {
  Members members;
  while (true) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(reader.get(), &entry);
    if (status == ARCHIVE_EOF) return members;
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) return damaged(kind);
    if (members.size() == kMostMembers) return tooManyMembers();
    CF_ASSIGN(members.emplace_back(), memberOf(entry));
  }
}

/// The current entry's bytes, or `most + 1` of them if there are more than `most`.
std::optional<SharedBytes> readData(const Reader& reader, const SharedBytes& file, uint64_t most) {
  std::unique_ptr<char, void (*)(void*)> bytes(nullptr, std::free);
  for (size_t size = 0;; releasePages(file)) {
    const size_t room = std::min(std::max(kBlockSize, size / 16), most + 1 - size);
    // realloc moves a large block's pages, where a string would copy them.
    char* const old = bytes.release();
    char* const grown = static_cast<char*>(std::realloc(old, size + room));
    bytes.reset(grown ? grown : old);
    if (!grown) throw std::bad_alloc();
    const la_ssize_t count = archive_read_data(reader.get(), grown + size, room);
    if (count < 0) return std::nullopt;
    size += count;
    if (std::cmp_less(count, room) || size > most)
      return SharedBytes{{grown, size}, std::move(bytes)};
  }
}

// Compressed files

struct Compression {
  std::string_view name;
  int filter;
};

std::optional<Compression> compressionOf(std::string_view bytes) {
  if (bytes.starts_with(kGzipStart)) return {{"gzip", ARCHIVE_FILTER_GZIP}};
  if (bytes.size() > 4 && bytes.starts_with("BZh") && bytes.substr(4).starts_with("1AY&SY"))
    return {{"bzip2", ARCHIVE_FILTER_BZIP2}};
  if (bytes.starts_with("\3757zXZ\0"sv)) return {{"xz", ARCHIVE_FILTER_XZ}};
  return std::nullopt;
}

/// libarchive skips the checksum that ends each gzip stream, and does not tell where streams end.
bool isIntactGzip(std::string_view packed, size_t unpackedSize) {
  const auto state = std::make_unique<inflate_state>();
  std::vector<uint8_t> discarded(size_t{1} << 18);
  size_t size = 0;
  while (packed.starts_with(kGzipStart)) {
    isal_inflate_init(state.get());
    state->crc_flag = ISAL_GZIP;
    while (state->block_state != ISAL_BLOCK_FINISH) {
      const size_t offered = std::min(packed.size(), kBlockSize);
      state->next_in = reinterpret_cast<uint8_t*>(const_cast<char*>(packed.data()));
      state->avail_in = offered;
      state->next_out = discarded.data();
      state->avail_out = discarded.size();
      if (isal_inflate(state.get()) != ISAL_DECOMP_OK) return false;
      const size_t made = discarded.size() - state->avail_out;
      size += made;
      if (offered + made == 0 || size > unpackedSize) return false;
      packed.remove_prefix(offered - state->avail_in);
    }
  }
  return size == unpackedSize;
}

Result<SharedBytes> decompress(const SharedBytes& file, Compression compression, Budget& budget) {
  const auto supportAnyBytes = [](archive* reader) {
    return archive_read_support_format_raw(reader) | archive_read_support_format_empty(reader);
  };
  const Reader reader = openReader(file.view, supportAnyBytes, kBlockSize, compression.filter);
  if (archive_error_string(reader.get())) return damaged(compression.name);
  const auto bytes = skipToEntry(reader, 0) ? readData(reader, file, budget.left()) : SharedBytes{};
  if (!bytes) return damaged(compression.name);
  CF_TRY(budget.spend(bytes->view.size()));
  if (compression.filter == ARCHIVE_FILTER_GZIP && !isIntactGzip(file.view, bytes->view.size()))
    return damaged(compression.name);
  return *bytes;
}

// Tar

bool looksLikeTar(std::string_view bytes) {
  constexpr size_t kMagicOffset = 257;
  const std::string_view magic = bytes.substr(std::min(kMagicOffset, bytes.size()), 8);
  return magic == "ustar\00000"sv || magic == "ustar  \0"sv;
}

bool isWithin(std::string_view part, std::string_view whole) {
  return std::less_equal<>()(whole.begin(), part.begin()) &&
         std::less_equal<>()(part.end(), whole.end());
}

/// A view of the archive, but for a sparse file, whose holes are not stored.
Result<SharedBytes> currentBytes(const Reader& tar, uint64_t size, const SharedBytes& file,
                                 Budget& budget) {
  std::string filled;
  while (true) {
    const void* start = nullptr;
    size_t length = 0;
    la_int64_t offset = 0;
    const int status = archive_read_data_block(tar.get(), &start, &length, &offset);
    if (status != ARCHIVE_OK && status != ARCHIVE_EOF) return damaged("tar");
    const std::string_view block(static_cast<const char*>(start), length);
    if (length == size && isWithin(block, file.view)) return SharedBytes{block, file.owner};
    if (filled.size() != size) {
      CF_TRY(budget.spend(size));
      filled.resize(size);
    }
    if (status == ARCHIVE_EOF) return SharedBytes::fromString(std::move(filled));
    if (length > size || static_cast<uint64_t>(offset) > size - length) return damaged("tar");
    block.copy(filled.data() + offset, length);
  }
}

Result<Members> tarMembers(const SharedBytes& file, Budget& budget) {
  const Reader tar = openReader(file.view, archive_read_support_format_tar, file.view.size());
  return listMembers(tar, "tar", [&](archive_entry* entry) -> Result<Member> {
    Member member;
    member.name = pathOf(entry);
    member.target = either(archive_entry_hardlink(entry), archive_entry_hardlink_utf8(entry));
    const auto type = archive_entry_filetype(entry);
    if (!member.target.empty()) {
      member.type = Type::HardLink;
    } else if (type == AE_IFLNK) {
      member.type = Type::SymbolicLink;
      member.target = either(archive_entry_symlink(entry), archive_entry_symlink_utf8(entry));
    } else if (type == AE_IFREG) {
      CF_ASSIGN(const SharedBytes bytes,
                currentBytes(tar, archive_entry_size(entry), file, budget));
      member.load = [bytes] { return bytes; };
    } else {
      member.type = type == AE_IFDIR ? Type::Folder : Type::Other;
    }
    return member;
  });
}

// Zip

/// libarchive spells names in the thread's locale, and loses those that it cannot spell.
struct Utf8Locale {
  locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  locale_t previous = uselocale(utf8);
  ~Utf8Locale() {
    uselocale(previous);
    if (utf8) freelocale(utf8);
  }
};

/// The zip from an entry's own header on, where a second reader can start. libarchive tells only
/// its own `position`, which is just past that header, or after a link may be past later ones.
std::string_view tailOf(std::string_view zip, archive_entry* entry, size_t position) {
  for (size_t end = position - kZipHeaderSize + 1; end > 0;) {
    end = zip.rfind(kZipMemberStart, end - 1);
    if (end == std::string_view::npos) break;
    if (archive_entry_filetype(entry) != AE_IFLNK) return zip.substr(end);
    const Reader reader = openReader(zip.substr(end), archive_read_support_format_zip_streamable);
    archive_entry* found = skipToEntry(reader, 0);
    if (found && pathOf(found) == pathOf(entry)) return zip.substr(end);
  }
  return {};
}

std::string zipName(archive_entry* entry, std::string_view tail) {
  // libarchive recomposes the accents of a name that is marked as UTF-8, but a model spells the
  // names of its parts exactly.
  const auto field = [&](size_t at) { return uint8_t(tail[at]) | uint8_t(tail[at + 1]) << 8; };
  constexpr size_t kFlags = 6, kNameLength = 26, kIsUtf8 = 1 << 11;
  if (field(kFlags) & kIsUtf8) return std::string(tail.substr(kZipHeaderSize, field(kNameLength)));
  if (const char* name = archive_entry_pathname_utf8(entry)) return name;
  const Reader reader = openReader(tail, archive_read_support_format_zip_streamable, kBlockSize,
                                   ARCHIVE_FILTER_NONE, "hdrcharset=CP437");
  entry = skipToEntry(reader, 0);
  return entry ? pathOf(entry) : "";
}

Result<SharedBytes> unzip(const Reader& reader, size_t index, const SharedBytes& file,
                          const std::string& name, uint64_t most) {
  archive_entry* entry = skipToEntry(reader, index);
  if (!entry) return damaged("zip");
  if (archive_entry_is_encrypted(entry))
    return refuse(Reason::UnsupportedFeature, {}, "the zip archive needs a password")
        .note("unpack it first");
  if (const auto bytes = readData(reader, file, most)) return *bytes;
  return refuse(Reason::MalformedModel, {}, "{} is damaged or cannot be unpacked: {}", name,
                either(archive_error_string(reader.get()), "it is cut short"));
}

Result<Members> zipMembers(const SharedBytes& file, const std::shared_ptr<Budget>& budget) {
  if (file.view.starts_with(kEmptyZipStart)) return Members{};
  const Utf8Locale locale;
  const Reader zip = openReader(file.view, archive_read_support_format_zip_seekable);
  const auto count = std::make_shared<size_t>();
  return listMembers(zip, "zip", [&](archive_entry* entry) -> Result<Member> {
    const std::string_view tail = tailOf(file.view, entry, archive_filter_bytes(zip.get(), 0));
    if (tail.size() < kZipHeaderSize) return damaged("zip");
    Member member{.name = zipName(entry, tail)};
    std::ranges::replace(member.name, '\\', '/');  // As Windows PowerShell writes them.
    const size_t index = (*count)++;
    if (member.name.ends_with('/')) {
      member.type = Type::Folder;
    } else if (archive_entry_filetype(entry) == AE_IFLNK) {
      // libarchive verifies a link's checksum only if it reads the link as a file.
      const Reader link = openReader(tail, archive_read_support_format_zip_streamable);
      CF_ASSIGN(const SharedBytes target, unzip(link, 0, file, member.name, PATH_MAX));
      CF_TRY(budget->spend(target.view.size()));
      member.type = Type::SymbolicLink;
      member.target = target.view;
    } else {
      const uint64_t size = archive_entry_size(entry);
      member.load = [=, name = member.name, isPaid = false]() mutable -> Result<SharedBytes> {
        if (!isPaid) CF_TRY(budget->spend(size));
        isPaid = true;
        // Only the zip's directory knows the sizes of some members, but libarchive reads all of it
        // each time. That would take quadratic time for many small members.
        const bool usesDirectory = *count <= 100 + size / 4096;
        const Reader reader = usesDirectory
                                  ? openReader(file.view, archive_read_support_format_zip_seekable)
                                  : openReader(tail, archive_read_support_format_zip_streamable);
        CF_ASSIGN(const SharedBytes bytes,
                  unzip(reader, usesDirectory ? index : 0, file, name, size));
        if (bytes.view.size() == size) return bytes;
        return refuse(Reason::MalformedModel, {}, "{} is not of the size that the archive records",
                      name);
      };
    }
    return member;
  });
}

}  // namespace

bool looksLikeZip(std::string_view bytes) {
  return bytes.starts_with(kZipMemberStart) || bytes.starts_with(kEmptyZipStart);
}

bool looksLikeArchive(std::string_view bytes) {
  return looksLikeZip(bytes) || looksLikeTar(bytes) || compressionOf(bytes);
}

Result<Members> membersOf(const std::string& path, SharedBytes file,
                          const std::shared_ptr<Budget>& budget) {
  if (const auto compression = compressionOf(file.view); compression && !looksLikeTar(file.view)) {
    CF_ASSIGN(file, decompress(file, *compression, *budget));
  }
  if (looksLikeTar(file.view)) return tarMembers(file, *budget);
  if (looksLikeZip(file.view)) return zipMembers(file, budget);
  const std::string stem = std::filesystem::path(path).stem();
  return Members{{.name = isHiddenName(stem) ? "model" : stem, .load = [file] { return file; }}};
}

}  // namespace cellfuse::archives
