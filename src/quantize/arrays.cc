#include "quantize/arrays.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "files/members.h"
#include "support/limits.h"

namespace cellfuse::calibration {
namespace {

constexpr std::string_view kNpyStart = "\x93NUMPY";

void skipSpaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
}

// The header is a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 40), }
std::string_view textAfter(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  const size_t colon = at == std::string_view::npos ? at : header.find(':', at);
  if (colon == std::string_view::npos) return {};
  header.remove_prefix(colon + 1);
  skipSpaces(header);
  return header;
}

std::optional<Ints> sizesIn(std::string_view tuple) {
  if (!tuple.starts_with('(')) return std::nullopt;
  Ints sizes;
  for (tuple.remove_prefix(1); skipSpaces(tuple), !tuple.starts_with(')');) {
    const auto [end, error] =
        std::from_chars(tuple.data(), tuple.data() + tuple.size(), sizes.emplace_back());
    if (error != std::errc() || std::ssize(sizes) > limits::kMostAxes) return std::nullopt;
    tuple.remove_prefix(end - tuple.data());
    if (tuple.starts_with('L')) tuple.remove_prefix(1);  // Python 2 wrote that.
    if (tuple.starts_with(',')) tuple.remove_prefix(1);
  }
  return sizes;
}

DType dtypeOfCode(std::string_view code) {
  using enum DType;
  constexpr std::pair<std::string_view, DType> kCodes[] = {
      {"f2", F16}, {"f4", F32}, {"f8", F64}, {"i1", I8},  {"i2", I16}, {"i4", I32},
      {"i8", I64}, {"u1", U8},  {"u2", U16}, {"u4", U32}, {"u8", U64}, {"b1", U8}};
  const auto* found = std::ranges::find(kCodes, code, &std::pair<std::string_view, DType>::first);
  return found == std::end(kCodes) ? Unknown : found->second;
}

// Leaves the elements in `bytes`.
std::optional<std::string_view> takeHeader(std::string_view& bytes) {
  constexpr size_t kLengthAt = 8;
  if (bytes.size() < kLengthAt) return std::nullopt;
  const size_t start = kLengthAt + (bytes[kNpyStart.size()] == 1 ? 2 : 4);
  if (bytes.size() < start) return std::nullopt;
  size_t length = 0;
  for (size_t i = start; i-- > kLengthAt;) length = length << 8U | static_cast<uint8_t>(bytes[i]);
  if (length > bytes.size() - start) return std::nullopt;
  const std::string_view header = bytes.substr(start, length);
  bytes.remove_prefix(start + length);
  return header;
}

// `what` names it in messages.
Result<Array> parseArray(SharedBytes file, const std::string& what) {
  if (!file.view.starts_with(kNpyStart))
    return refuse(Reason::Calibration, {}, "{} is not in one of NumPy's formats", what)
        .note("write the samples with numpy.savez, or numpy.save");
  const std::string_view header = takeHeader(file.view).value_or("");
  const std::string_view type = textAfter(header, "descr");
  const std::string_view order = textAfter(header, "fortran_order");
  const std::optional<Ints> dims = sizesIn(textAfter(header, "shape"));
  const std::optional<int64_t> count = dims ? checkedElementCount(*dims) : std::nullopt;
  if (type.size() < 4 || !dims || !count ||
      !(order.starts_with("True") || order.starts_with("False")))
    return refuse(Reason::Calibration, {}, "the header of {} is cut short or damaged", what);

  const std::string_view code = type.substr(2, type.find(type[0], 2) - 2);
  if (code == "O")
    return refuse(Reason::Calibration, {}, "{} holds pickled Python objects", what)
        .note("save samples of unequal shapes as arrays of their own: NAME/0, NAME/1, ...");
  const DType dtype = dtypeOfCode(code);
  if (dtype == DType::Unknown || std::string_view("<>|=").find(type[1]) == std::string_view::npos)
    return refuse(Reason::Calibration, {}, "the elements of {} are not floats, integers or bools",
                  what);
  if (const size_t size = byteSizeOf(dtype, *count); size != file.view.size())
    return refuse(Reason::Calibration, {},
                  "{} is cut short or damaged: its shape takes {} bytes, and it has {}", what, size,
                  file.view.size());
  return Array{{}, dtype, *dims, type[1] == '>', order.starts_with("True"), std::move(file)};
}

// The readers of files and archives speak of models.
Refusal unreadable(const Refusal& cause, const std::string& path) {
  return refuse(Reason::Calibration, {}, "cannot read the samples in {}: {}", path, cause.message);
}

}  // namespace

Tensor Array::elements(int64_t first, const Ints& sizes) const {
  Tensor result = Tensor::uninitialized(dtype, sizes);
  const size_t width = byteSizeOf(dtype, 1);
  char* next = result.mutableBytes();
  for (int64_t i = first; i < first + result.size(); ++i, next += width) {
    int64_t place = i;
    if (isFortranOrder) {
      int64_t rest = i;
      place = 0;
      for (size_t axis = dims.size(); axis-- > 0; rest /= dims[axis])
        place = place * dims[axis] + rest % dims[axis];
    }
    std::memcpy(next, data.view.data() + place * width, width);
    if (isBigEndian) std::reverse(next, next + width);
  }
  return result;
}

Result<std::vector<Array>> readArrays(const std::string& path) {
  CF_ASSIGN(const SharedBytes file, mapFile(path));
  std::vector<Array> arrays;
  if (!archives::looksLikeZip(file.view)) {
    CF_ASSIGN(arrays.emplace_back(), parseArray(file, path));
    return arrays;
  }
  const Result<archives::Members> members =
      archives::membersOf(path, file, std::make_shared<archives::Budget>(file.view.size()));
  if (!members) return unreadable(members.error(), path);
  for (const archives::Member& member : *members) {
    if (member.type != archives::Member::Type::File || member.name.starts_with("__MACOSX/"))
      continue;
    const Result<SharedBytes> bytes = member.load();
    if (!bytes) return unreadable(bytes.error(), path);
    std::string name = member.name;
    if (name.ends_with(".npy")) name.erase(name.rfind('.'));
    CF_ASSIGN(arrays.emplace_back(), parseArray(*bytes, fmt::format("'{}' in {}", name, path)));
    arrays.back().name = name;
  }
  return arrays;
}

}  // namespace cellfuse::calibration
