#include "report/markup.h"

#include "report/phrases.h"
#include "support/text.h"

namespace cellfuse::report {

Markup Markup::text(std::string_view text) {
  Markup markup;
  for (const char c : printable(shortened(text, kLongestLine))) {
    if (std::string_view("&<>\"'").find(c) == std::string_view::npos) {
      markup.source_ += c;
    } else {
      markup.source_ += fmt::format("&#{};", static_cast<int>(c));
    }
  }
  return markup;
}

Markup trusted(std::string_view source) {
  Markup markup;
  markup.source_ = source;
  return markup;
}

}  // namespace cellfuse::report
