#include "tree.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <nlohmann/json.hpp>

#include "ir/dtype.h"
#include "read/tensorflow/files/sorted_table.h"
#include "support/wire.h"

namespace cellfuse::fuzz {
namespace {

using enum Tree::Kind;
using Json = nlohmann::ordered_json;

constexpr int kDeepest = 60;

template <class T>
std::string bytesOf(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

bool isText(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](char c) { return c >= ' ' && c <= '~'; });
}

std::optional<Tree> parseMessage(std::string_view bytes, int depth) {
  Tree message;
  while (!bytes.empty()) {
    const std::optional<WireField> field = takeField(bytes);
    if (!field || field->number == 0 || field->number > 100) return std::nullopt;
    Tree child{.kind = Integer, .integer = static_cast<int64_t>(field->integer)};
    if (field->delimited) {
      const bool isWord = isText(field->payload);
      std::optional<Tree> inner =
          isWord || depth == kDeepest ? std::nullopt : parseMessage(field->payload, depth + 1);
      child = inner ? *std::move(inner)
                    : Tree{.kind = isWord ? Word : Bytes, .bytes = std::string(field->payload)};
    } else if (field->payload.size() == sizeof(float)) {
      // The bytes too, since it may be an integer that looks like a NaN.
      child = {.kind = Real, .bytes = std::string(field->payload)};
    } else if (!field->payload.empty()) {
      return std::nullopt;
    }
    child.label = std::to_string(field->number);
    message.children.push_back(std::move(child));
  }
  return message;
}

std::string printMessage(const Tree& message) {
  constexpr int kFixed32 = 5;
  std::string bytes;
  for (const Tree& field : message.children) {
    int number = 1;
    std::from_chars(field.label.data(), field.label.data() + field.label.size(), number);
    if (field.kind == Integer) {
      bytes += varintOf(number << 3) + varintOf(field.integer);
    } else if (field.kind == Real) {
      bytes += varintOf(number << 3 | kFixed32);
      bytes += field.bytes.empty() ? bytesOf(static_cast<float>(field.real)) : field.bytes;
    } else {
      const std::string payload = field.children.empty() ? field.bytes : printMessage(field);
      bytes += fieldHeader(number, payload.size()) + payload;
    }
  }
  return bytes;
}

Tree treeOf(const Json& json, const std::string& label) {
  if (json.is_number_integer()) return {label, Integer, json.get<int64_t>()};
  if (json.is_number()) return {label, Real, 0, json.get<double>()};
  if (json.is_string()) return {label, Word, 0, 0, json.get<std::string>()};
  if (!json.is_structured()) return {label, Bytes, 0, 0, json.dump()};
  Tree tree{label, json.is_array() ? List : Record};
  for (auto item = json.begin(); item != json.end(); ++item)
    tree.children.push_back(treeOf(*item, json.is_array() ? label : item.key()));
  return tree;
}

Json jsonOf(const Tree& tree) {
  if (tree.kind == Integer) return tree.integer;
  if (tree.kind == Real) return tree.real;
  if (tree.kind == Word) return tree.bytes;
  if (tree.kind == Bytes) return tree.bytes == "null" ? Json() : Json(tree.bytes == "true");
  Json json = tree.kind == List ? Json::array() : Json::object();
  for (const Tree& child : tree.children)
    (tree.kind == List ? json.emplace_back() : json[child.label]) = jsonOf(child);
  return json;
}

std::string_view takeToken(std::string_view& line) {
  const auto isPart = [](char c) {
    return std::isalnum(static_cast<uint8_t>(c)) || std::strchr("%_.-?", c);
  };
  size_t size = std::ranges::find_if_not(line, isPart) - line.begin();
  if (line.front() == '"') size = std::min(line.find('"', 1), line.size() - 1) + 1;
  const std::string_view token = line.substr(0, std::max<size_t>(size, 1));
  line.remove_prefix(token.size());
  return token;
}

// The marks in front of a token stay with it, so that dropping one from a list drops its comma.
Tree parseLine(std::string_view line) {
  Tree tokens{"line", List};
  std::string marks;
  while (!line.empty()) {
    const std::string token(takeToken(line));
    if (token.size() == 1 && !std::isalnum(static_cast<uint8_t>(token[0]))) {
      marks += token;
      continue;
    }
    Tree value{token[0] == '%' || token[0] == '"' ? token.substr(0, 1)
               : dtypeNamed(token)                ? "type"
               : std::isupper(static_cast<uint8_t>(token[0])) || token.starts_with("cf.") ? "name"
                                                                                          : "word",
               Word, 0, 0, token};
    if (*std::from_chars(token.data(), token.data() + token.size(), value.integer).ptr == 0)
      value = {"number", Integer, value.integer};
    tokens.children.push_back({marks + value.label, Record, 0, 0, marks, {value}});
    marks.clear();
  }
  tokens.bytes = marks;
  return tokens;
}

std::string printTokens(const Tree& tree) {
  if (tree.kind == Integer) return std::to_string(tree.integer);
  if (tree.kind == Real) return std::to_string(tree.real);
  std::string inner;
  for (const Tree& child : tree.children) inner += printTokens(child);
  return tree.kind == List ? inner + tree.bytes + "\n" : tree.bytes + inner;
}

std::optional<Tree> parseLines(std::string_view text) {
  Tree lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size() - 1);
    lines.children.push_back(parseLine(text.substr(0, end)));
    text.remove_prefix(end + 1);
  }
  return lines;
}

std::optional<Tree> parseTable(std::string_view file) {
  tf::SortedTable table;
  try {
    table = tf::readSortedTable(file);
  } catch (const Refused&) {
    return std::nullopt;
  }
  Tree entries;
  for (const auto& [key, value] : table) {
    Tree entry = parseMessage(value, 0).value_or(Tree());
    entry.label = "entry";
    entry.bytes = key;
    entries.children.push_back(std::move(entry));
  }
  return entries;
}

// Appends an uncompressed block to `file`, and returns its handle.
std::string appendBlock(std::string& file, const std::map<std::string, std::string>& entries) {
  std::string block;
  for (const auto& [key, value] : entries)
    block += varintOf(0) + varintOf(key.size()) + varintOf(value.size()) + key + value;
  block += bytesOf(uint32_t{0}) + bytesOf(uint32_t{1});
  const std::string handle = varintOf(file.size()) + varintOf(block.size());
  block += '\0';
  file += block + bytesOf(tf::maskedChecksum(block));
  return handle;
}

std::string printTable(const Tree& tree) {
  constexpr size_t kHandlesSize = 40;
  constexpr uint64_t kMagic = 0xdb4775248b80fb57;
  std::map<std::string, std::string> entries;
  for (const Tree& entry : tree.children) entries[entry.bytes] = printMessage(entry);
  std::string file;
  const std::string data = appendBlock(file, entries);
  std::string footer = appendBlock(file, {});
  footer += appendBlock(file, {{"\xff", data}});
  footer.resize(kHandlesSize);
  return file + footer + bytesOf(kMagic);
}

}  // namespace

const Syntax kProtobuf{[](std::string_view bytes) { return parseMessage(bytes, 0); }, printMessage};
const Syntax kJson{[](std::string_view text) {
                     const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
                     return json.is_discarded() ? std::nullopt : std::optional(treeOf(json, ""));
                   },
                   [](const Tree& tree) {
                     return jsonOf(tree).dump(-1, ' ', false, Json::error_handler_t::replace);
                   }};
const Syntax kLines{parseLines, printTokens};
const Syntax kSortedTable{parseTable, printTable};

std::string varintOf(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

}  // namespace cellfuse::fuzz
