#include "read/keras/files/archive.h"

#include <zip.h>

#include <filesystem>

#include "read/keras/rejection.h"

namespace cellfuse::keras {
namespace {

/// Weights hardly shrink, and JSON by a few dozen times: more than this is no model.
constexpr uint64_t kGreatestCompression = 200;
constexpr uint64_t kAlwaysUnpacked = uint64_t{256} << 20;

}  // namespace

bool looksLikeZip(std::string_view bytes) { return bytes.starts_with("PK\x03\x04"); }

Archive::Archive(SharedBytes file, std::string path)
    : file_(std::move(file)), path_(std::move(path)) {
  if (file_.view.empty()) return;
  zip_source_t* source = zip_source_buffer_create(file_.view.data(), file_.view.size(), 0, nullptr);
  if (!source) throw std::bad_alloc();
  zip_t* opened = zip_open_from_source(source, ZIP_RDONLY, nullptr);
  if (!opened) {
    zip_source_free(source);
    malformed("the zip archive is cut short or damaged");
  }
  zip_.reset(opened, zip_discard);
}

bool Archive::has(const std::string& member) const {
  if (zip_) return zip_name_locate(zip_.get(), member.c_str(), 0) >= 0;
  std::error_code error;
  return std::filesystem::is_regular_file(std::filesystem::path(path_) / member, error);
}

SharedBytes Archive::read(const std::string& member) const {
  if (!has(member)) malformed("the Keras archive has no {}", member);
  if (!zip_) return orThrow(mapFile((std::filesystem::path(path_) / member).string()));

  zip_stat_t stat;
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> stream(
      zip_fopen(zip_.get(), member.c_str(), 0), zip_fclose);
  if (!stream || zip_stat(zip_.get(), member.c_str(), 0, &stat) != 0)
    malformed("{} cannot be unpacked: {}", member, zip_strerror(zip_.get()));
  if (stat.size > kAlwaysUnpacked && stat.size / kGreatestCompression > file_.view.size())
    throw Rejection(refuse(Reason::Limit, {},
                           "{} would unpack to {} bytes, more than {} times the archive's", member,
                           stat.size, kGreatestCompression));
  // The checksum is only verified by a read past the end.
  std::string bytes(stat.size + 1, '\0');
  uint64_t filled = 0;
  for (zip_int64_t got = 1; got > 0 && filled < bytes.size(); filled += got) {
    got = zip_fread(stream.get(), &bytes[filled], bytes.size() - filled);
    if (got < 0) malformed("{} is damaged: {}", member, zip_file_strerror(stream.get()));
  }
  if (filled != stat.size) malformed("{} is not of the size that the archive records", member);
  bytes.pop_back();
  return SharedBytes::fromString(std::move(bytes));
}

}  // namespace cellfuse::keras
