#include "read/tensorflow/files/sorted_table.h"

#include <isa-l/crc.h>
#include <snappy.h>

#include <bit>
#include <cstring>

#include "support/wire.h"

namespace cellfuse::tf {
namespace {

constexpr size_t kFooterSize = 48;
constexpr uint64_t kMagic = 0xdb4775248b80fb57;
constexpr size_t kTrailerSize = 5;  // After each block: its compression, and a checksum.
constexpr size_t kLongestKey = 1 << 16;

template <class T>
T lastOf(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data() + bytes.size() - sizeof value, sizeof value);
  return value;
}

[[noreturn]] void damaged() { malformed("is cut short or damaged"); }

std::string blockAt(std::string_view file, std::string_view handle) {
  const std::optional<uint64_t> offset = takeVarint(handle);
  const std::optional<uint64_t> size = takeVarint(handle);
  if (!offset || !size || *offset > file.size() || *size > file.size() ||
      *offset + *size + kTrailerSize > file.size())
    damaged();
  const std::string_view stored = file.substr(*offset, *size + kTrailerSize);
  if (maskedChecksum(stored.substr(0, *size + 1)) != lastOf<uint32_t>(stored))
    malformed("fails its checksum");
  if (stored[*size] == 0) return std::string(stored.substr(0, *size));
  std::string block;
  if (stored[*size] != 1 || !snappy::IsValidCompressedBuffer(stored.data(), *size) ||
      !snappy::Uncompress(stored.data(), *size, &block))
    damaged();
  return block;
}

// A block holds entries whose keys share a start with the key before, then an array of offsets
// for searching, then that array's length.
void readBlock(std::string_view file, std::string_view handle, SortedTable& table) {
  const std::string block = blockAt(file, handle);
  if (block.size() < sizeof(uint32_t)) damaged();
  const uint64_t tail = (uint64_t{lastOf<uint32_t>(block)} + 1) * sizeof(uint32_t);
  if (tail > block.size()) damaged();
  std::string key;
  for (std::string_view rest(block.data(), block.size() - tail); !rest.empty();) {
    const std::optional<uint64_t> shared = takeVarint(rest);
    const std::optional<uint64_t> own = takeVarint(rest);
    const std::optional<uint64_t> size = takeVarint(rest);
    if (!shared || !own || !size || *shared > key.size() || *own > rest.size() ||
        *size > rest.size() - *own || *shared + *own > kLongestKey)
      damaged();
    key.resize(*shared);
    key += rest.substr(0, *own);
    if (!table.emplace(key, rest.substr(*own, *size)).second) damaged();
    rest.remove_prefix(*own + *size);
  }
}

}  // namespace

bool looksLikeSortedTable(std::string_view file) {
  return file.size() >= kFooterSize && lastOf<uint64_t>(file) == kMagic;
}

SortedTable readSortedTable(std::string_view file) {
  if (!looksLikeSortedTable(file)) damaged();
  std::string_view footer = file.substr(file.size() - kFooterSize);
  // The first handle leads to metadata, the second to the handles of all blocks.
  if (!takeVarint(footer) || !takeVarint(footer)) damaged();
  SortedTable handles;
  readBlock(file, footer, handles);
  SortedTable table;
  for (const auto& entry : handles) readBlock(file, entry.second, table);
  return table;
}

uint32_t maskedChecksum(std::string_view bytes) {
  uint32_t crc = ~uint32_t{0};
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, size_t{1} << 30);  // ISA-L counts in an int.
    crc = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<char*>(part.data())),
                      static_cast<int>(part.size()), crc);
    bytes.remove_prefix(part.size());
  }
  return std::rotr(~crc, 15) + 0xa282ead8;
}

}  // namespace cellfuse::tf
