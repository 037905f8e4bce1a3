#include "support/suggest.h"

#include <algorithm>
#include <cctype>

namespace cellfuse {
namespace {

constexpr size_t kMostSuggestions = 3;
constexpr size_t kFar = 1000;

std::string stemOf(std::string_view name) {
  if (name.ends_with(":0")) name.remove_suffix(2);
  std::string stem(name);
  for (char& c : stem) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return stem;
}

// The fewest letters to add, drop, change or swap, or kFar if that is more than `most`. Its time
// grows with the names' length, not with its square.
size_t editsBetween(std::string_view a, std::string_view b, size_t most) {
  const auto common = static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  a.remove_prefix(common);
  b.remove_prefix(common);
  if (std::max(a.size(), b.size()) - std::min(a.size(), b.size()) > most) return kFar;
  if (a.empty() || b.empty()) return a.size() + b.size();
  if (most == 0) return kFar;
  size_t rest =
      std::min({editsBetween(a.substr(1), b.substr(1), most - 1),
                editsBetween(a.substr(1), b, most - 1), editsBetween(a, b.substr(1), most - 1)});
  if (a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0])
    rest = std::min(rest, editsBetween(a.substr(2), b.substr(2), most - 1));
  return std::min(rest + 1, kFar);
}

// One letter is no hint of another.
size_t editsAllowedIn(std::string_view typed) {
  return typed.size() < 2 ? 0 : typed.size() < 6 ? 1 : typed.size() < 12 ? 2 : 3;
}

}  // namespace

Suggestions::Suggestions(std::string_view typed)
    : typed_(typed), stem_(stemOf(typed)), lowestCost_(kFar) {}

Suggestions& Suggestions::consider(std::string_view name) {
  if (name.empty() || stem_.empty() || name == typed_) return *this;
  const std::string stem = stemOf(name);
  const size_t most = editsAllowedIn(stem_);
  size_t cost = 2 * editsBetween(stem_, stem, most);
  for (size_t at = stem.find('/'); at != std::string::npos; at = stem.find('/', at + 1))
    cost = std::min(cost, 2 * editsBetween(stem_, std::string_view(stem).substr(at + 1), most) + 1);
  // TFLite puts a signature's name in front of its inputs'.
  if (stem.ends_with("_" + stem_)) cost = std::min<size_t>(cost, 3);
  if (cost >= kFar || cost > lowestCost_) return *this;
  if (cost < lowestCost_) closest_.clear();
  lowestCost_ = cost;
  if (closest_.size() < kMostSuggestions && std::ranges::count(closest_, name) == 0)
    closest_.emplace_back(name);
  return *this;
}

Refusal Suggestions::addTo(Refusal refusal) const {
  if (closest_.empty()) return refusal;
  std::string note = "did you mean ";
  for (size_t i = 0; i < closest_.size(); ++i)
    note += fmt::format("{}'{}'",
                        i == 0                    ? ""
                        : i + 1 < closest_.size() ? ", "
                                                  : " or ",
                        closest_[i]);
  refusal.notes.insert(refusal.notes.begin(), note + "?");
  return refusal;
}

}  // namespace cellfuse
