#pragma once

#include <set>
#include <string>
#include <string_view>

namespace cellfuse::c_writer {

/// C source that indents its own blocks.
class Code {
 public:
  /// A part is added to other code later, which breaks its long lines.
  explicit Code(bool isPart = false) : isPart_(isPart) {}

  /// `lines` may be several.
  void add(std::string_view lines);
  void open(std::string_view head) {
    add(head.empty() ? "{" : std::string(head) + " {");
    ++depth_;
  }
  void close(std::string_view tail = "}") {
    --depth_;
    add(tail);
  }
  void openElse() {
    close("} else {");
    ++depth_;
  }
  const std::string& text() const { return text_; }

 private:
  bool isPart_;
  std::string text_;
  size_t depth_ = 0;
};

/// The identifiers in C source, outside its comments.
std::set<std::string> identifiersIn(std::string_view source);

/// The paragraphs of kernels/ that `source` needs, directly or not, in their order.
std::string kernelsFor(std::string_view source);

}  // namespace cellfuse::c_writer
