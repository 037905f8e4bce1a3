#include "ir/size_names.h"

#include <fmt/format.h>
#include <algorithm>
#include <array>

namespace cellfuse {
namespace {

constexpr std::string_view kPinned = "?pinned";

std::string withoutUse(const std::string& symbol) {
  const size_t mark = symbol.find_last_not_of("0123456789");
  const bool hasUse = mark != std::string::npos && mark + 1 < symbol.size() && symbol[mark] == '?';
  return hasUse ? symbol.substr(0, mark) : symbol;
}

bool isOneOfItsSymbols(const Dim& size) {
  constexpr std::array<int64_t, 4> kProbes{0, 1, 7, INT32_MAX};
  return std::ranges::all_of(kProbes, [&](int64_t number) {
    return size.evaluate([&](const std::string&) { return number; }) == number;
  });
}

}  // namespace

Dim namesake(const std::string& name, int use) {
  const bool isPlain = use == 1 && withoutUse(name) == name;
  return Dim::symbol(isPlain ? name : name + '?' + std::to_string(use));
}

std::optional<std::string> publicNameOf(const Dim& size) {
  const std::vector<std::string> symbols = size.symbols();
  if (symbols.empty() || symbols.front().starts_with('?')) return std::nullopt;
  std::string name = withoutUse(symbols.front());
  if (size.symbolName()) return name;
  const auto hasName = [&](const std::string& symbol) { return withoutUse(symbol) == name; };
  if (symbols.size() == 1 || !std::ranges::all_of(symbols, hasName) || !isOneOfItsSymbols(size))
    return std::nullopt;
  return name;
}

bool areNamesakes(const Dim& a, const Dim& b) {
  const std::optional<std::string> name = publicNameOf(a);
  return name && name == publicNameOf(b);
}

std::set<std::string> broadcastSymbolsOf(const Dim& size) {
  const std::vector<std::string> symbols = size.symbols();
  Dim whole = 1;
  for (const std::string& symbol : symbols) whole = broadcast(whole, Dim::symbol(symbol));
  if (!whole.sameAs(size)) return {};
  return {symbols.begin(), symbols.end()};
}

Dim pinnedSize(size_t index, int64_t number) {
  return Dim::symbol(fmt::format("{}{}_{}", kPinned, index, number));
}

Dim unpinned(const Dim& size) {
  const auto isPinned = [](const std::string& symbol) { return symbol.starts_with(kPinned); };
  if (size.isConstant() || !std::ranges::all_of(size.symbols(), isPinned)) return size;
  const std::optional<int64_t> number = size.evaluate(
      [](const std::string& symbol) { return std::stoll(symbol.substr(symbol.find('_') + 1)); });
  return number ? *number : size;
}

Shape unpinned(const Shape& shape) {
  Dims dims = shape.dims();
  for (Dim& size : dims) size = unpinned(size);
  return shape.hasRank() ? dims : shape;
}

std::string unpinned(const std::string& text) {
  std::string plain;
  size_t next = 0;
  for (size_t start = 0; (start = text.find(kPinned, next)) != std::string::npos;) {
    plain += text.substr(next, start - next);
    const size_t end = text.find_first_not_of("0123456789", start + kPinned.size());
    next = end != std::string::npos && text[end] == '_' ? end + 1 : start;
    if (next == start) plain += text[next++];
  }
  return plain + text.substr(next);
}

}  // namespace cellfuse
