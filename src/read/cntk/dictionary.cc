#include "read/cntk/dictionary.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "support/wire.h"

namespace cellfuse::cntk {
namespace {

/// The field of a tagged value that holds each type.
enum ValueField : uint8_t {
  kBool = 3,
  kInt,
  kSize,
  kFloat,
  kDouble,
  kText,
  kShape,
  kAxis,
  kList,
  kDictionary,
  kArray,
};

constexpr std::string_view kLargeFileMagic = "ktnc";
constexpr size_t kLargeFileHeader = 8;
constexpr int64_t kIntMax = std::numeric_limits<int32_t>::max();

using Fields = std::vector<WireField>;

std::optional<Fields> fieldsOf(std::string_view message) {
  Fields fields;
  while (!message.empty()) {
    const std::optional<WireField> field = takeField(message);
    if (!field) return std::nullopt;
    fields.push_back(*field);
  }
  return fields;
}

/// A field that is left out has the value zero or empty.
WireField fieldOf(const Fields& fields, uint64_t number) {
  const auto found = std::ranges::find(fields, number, &WireField::number);
  return found == fields.end() ? WireField{} : *found;
}

template <class T>
T bitsAs(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

std::optional<Ints> parseShape(std::string_view message) {
  constexpr int64_t kInferred = -1;
  constexpr int64_t kFree = -3;
  constexpr size_t kMostAxes = 32;
  const std::optional<Fields> fields = fieldsOf(message);
  if (!fields) return std::nullopt;
  Ints sizes;
  for (std::string_view packed = fieldOf(*fields, 1).payload; !packed.empty();) {
    const std::optional<uint64_t> bits = takeVarint(packed);
    if (!bits || sizes.size() == kMostAxes) return std::nullopt;
    const auto size = static_cast<int64_t>(*bits);
    const bool isOpen = size == kInferred || size == kFree;
    if (!isOpen && (size < 0 || size > kIntMax)) return std::nullopt;
    sizes.push_back(isOpen ? kOpenSize : size);
  }
  std::ranges::reverse(sizes);
  return sizes;
}

}  // namespace

Entry::Entry(std::string_view message) {
  while (const std::optional<WireField> field = takeField(message)) {
    if (field->number < kBool || field->number > kArray) continue;
    field_ = field->number;
    integer_ = field->integer;
    payload_ = field->payload;
  }
}

std::optional<int64_t> Entry::integer() const {
  if (field_ != kBool && field_ != kInt && field_ != kSize) return std::nullopt;
  return static_cast<int64_t>(integer_);
}

std::optional<double> Entry::real() const {
  if (field_ == kFloat && payload_.size() == sizeof(float)) return bitsAs<float>(payload_);
  if (field_ == kDouble && payload_.size() == sizeof(double)) return bitsAs<double>(payload_);
  return std::nullopt;
}

std::optional<std::string> Entry::text() const {
  return field_ == kText ? std::optional(std::string(payload_)) : std::nullopt;
}

std::optional<Ints> Entry::shape() const {
  return field_ == kShape ? parseShape(payload_) : std::nullopt;
}

std::optional<Axis> Entry::axis() const {
  const std::optional<Fields> fields = field_ == kAxis ? fieldsOf(payload_) : std::nullopt;
  if (!fields) return std::nullopt;
  Axis axis{.kind = Axis::Kind::Static,
            .index = static_cast<int32_t>(fieldOf(*fields, 1).integer),
            .name = std::string(fieldOf(*fields, 2).payload)};
  // The largest indices mark the axes that are not static.
  const bool isOrdered = fieldOf(*fields, 3).integer != 0 && axis.name != "defaultBatchAxis";
  const Axis::Kind marked[] = {isOrdered ? Axis::Kind::Sequence : Axis::Kind::Batch,
                               Axis::Kind::AllStatic, Axis::Kind::Unknown,
                               Axis::Kind::PastLastStatic, Axis::Kind::All};
  if (kIntMax - axis.index < std::ssize(marked)) axis.kind = marked[kIntMax - axis.index];
  return axis;
}

std::optional<std::vector<Entry>> Entry::list() const {
  const std::optional<Fields> fields = field_ == kList ? fieldsOf(payload_) : std::nullopt;
  if (!fields) return std::nullopt;
  std::vector<Entry> entries;
  for (const WireField& field : *fields) entries.emplace_back(field.payload);
  return entries;
}

std::optional<Dictionary> Entry::dictionary() const {
  return field_ == kDictionary ? Dictionary::parse(payload_) : std::nullopt;
}

std::optional<StoredArray> Entry::array() const {
  const std::optional<Fields> fields = field_ == kArray ? fieldsOf(payload_) : std::nullopt;
  const std::optional<Ints> sizes = fields ? parseShape(fieldOf(*fields, 3).payload) : std::nullopt;
  if (!sizes) return std::nullopt;
  StoredArray array{.dataType = static_cast<int64_t>(fieldOf(*fields, 1).integer),
                    .isDense = fieldOf(*fields, 2).integer == 0,
                    .shape = *sizes};
  // Each element type has a field of its own, which wraps one packed list.
  for (WireField field : *fields)
    if (field.number > 3) array.elements = takeField(field.payload).value_or(WireField{}).payload;
  return array;
}

std::optional<Dictionary> Dictionary::parse(std::string_view message) {
  const std::optional<Fields> fields = fieldsOf(message);
  if (!fields) return std::nullopt;
  Dictionary dictionary;
  for (const WireField& field : *fields) {
    if (field.number != 2) continue;
    const std::optional<Fields> pair = fieldsOf(field.payload);
    if (!pair) return std::nullopt;
    dictionary.entries_.emplace_back(fieldOf(*pair, 1).payload, Entry(fieldOf(*pair, 2).payload));
  }
  return dictionary;
}

Entry Dictionary::operator[](std::string_view key) const {
  for (const auto& [name, entry] : entries_)
    if (name == key) return entry;
  return {};
}

bool startsLikeContainer(std::string_view bytes) {
  if (bytes.starts_with(kLargeFileMagic))
    bytes.remove_prefix(std::min(kLargeFileHeader, bytes.size()));
  const std::optional<WireField> version = takeField(bytes);
  std::optional<WireField> pair = takePartialField(bytes);
  if (!version || version->number != 1 || version->delimited || !pair || pair->number != 2)
    return false;
  // An ONNX model starts alike, but has plain text where this has a key and a tagged value.
  const std::optional<WireField> key = takeField(pair->payload);
  std::optional<WireField> value = takePartialField(pair->payload);
  if (!key || key->number != 1 || !key->delimited || !value || value->number != 2) return false;
  const std::optional<WireField> valueVersion = takeField(value->payload);
  return valueVersion && valueVersion->number == 1 && !valueVersion->delimited;
}

Container openContainer(std::string_view bytes) {
  std::string_view trailingData;
  if (bytes.starts_with(kLargeFileMagic) && bytes.size() >= kLargeFileHeader) {
    const size_t length = bitsAs<uint32_t>(bytes.substr(kLargeFileMagic.size()));
    bytes.remove_prefix(kLargeFileHeader);
    trailingData = bytes.substr(std::min(length, bytes.size()));
    bytes = bytes.substr(0, length);
  }
  std::optional<Dictionary> root = Dictionary::parse(bytes);
  if (!root) malformed("the CNTK model is cut short or damaged");
  return Container{std::move(*root), trailingData};
}

}  // namespace cellfuse::cntk
