#include "ir/text/parse.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <random>

#include "ir/verify.h"
#include "support/limits.h"

namespace cellfuse {
namespace {

struct SyntaxError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  [[noreturn]] void fail(std::string_view expected) const {
    const auto line = std::ranges::count(text_.substr(0, at_), '\n') + 1;
    throw SyntaxError(fmt::format("line {}: expected {}", line, expected));
  }

  char peek() {
    while (at_ < text_.size()) {
      if (text_.substr(at_).starts_with("//")) {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (std::isspace(static_cast<unsigned char>(text_[at_]))) {
        ++at_;
      } else {
        return text_[at_];
      }
    }
    return 0;
  }

  bool accept(char c) {
    const bool found = peek() == c;
    if (found) ++at_;
    return found;
  }

  void expect(char c) {
    if (!accept(c)) fail(fmt::format("'{}'", c));
  }

  std::string_view peekWord() {
    peek();
    size_t end = at_;
    while (end < text_.size() && (std::isalnum(static_cast<unsigned char>(text_[end])) ||
                                  std::string_view("_.+-?").find(text_[end]) != std::string::npos))
      ++end;
    return text_.substr(at_, end - at_);
  }

  std::string word() {
    const std::string_view next = peekWord();
    if (next.empty()) fail("a word");
    at_ += next.size();
    return std::string(next);
  }

  bool acceptWord(std::string_view wanted) { return peekWord() == wanted && !word().empty(); }

  template <class T>
  T number() {
    const std::string digits = word();
    T value{};
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || *end != 0) fail("a number");
    return value;
  }

  std::string quoted() {
    expect('"');
    std::string text;
    for (; at_ < text_.size() && text_[at_] != '"'; ++at_) {
      int code = static_cast<unsigned char>(text_[at_]);
      if (code == '\\' && at_ + 2 < text_.size()) {
        std::from_chars(text_.data() + at_ + 1, text_.data() + at_ + 3, code, 16);
        at_ += 2;
      }
      text += static_cast<char>(code);
    }
    expect('"');
    return text;
  }

  // Up to the next ',' or ']' outside parentheses and quotes.
  std::string_view sizeExpression() {
    const size_t start = at_;
    bool isQuoted = false;
    for (int depth = 0; at_ < text_.size(); ++at_) {
      const char c = text_[at_];
      if (c == '\\' && at_ + 1 < text_.size()) ++at_;
      if (c == '\'') isQuoted = !isQuoted;
      if (isQuoted) continue;
      depth += c == '(' ? 1 : c == ')' ? -1 : 0;
      if (depth == 0 && (c == ',' || c == ']')) break;
    }
    return text_.substr(start, at_ - start);
  }

  // Calls `entry` for each entry of a list, and consumes the closing character.
  template <class Entry>
  void listUntil(char close, Entry entry) {
    if (accept(close)) return;
    do {
      entry();
    } while (accept(','));
    expect(close);
  }

 private:
  std::string_view text_;
  size_t at_ = 0;
};

class Parser : private Scanner {
 public:
  Parser(std::string_view text, Graph& graph) : Scanner(text), graph_(graph) {}

  void parse() {
    if (!acceptWord("graph")) fail("'graph'");
    region(graph_.body());
    if (peek() != 0) fail("the end");
  }

 private:
  Type type(int depth = 0) {
    if (depth > 2) fail("the type of a tensor");
    if (acceptWord("opaque")) return Type::opaque();
    const bool isOptional = acceptWord("opt");
    if (isOptional || acceptWord("seq")) {
      expect('<');
      Type inner = type(depth + 1);
      expect('>');
      using enum Type::Kind;
      inner.kind = !isOptional ? Sequence : inner.isTensor() ? OptionalTensor : OptionalSequence;
      return inner;
    }
    const std::optional<DType> dtype = dtypeNamed(word());
    if (!dtype) fail("a type");
    expect('[');
    if (accept('*')) {
      expect(']');
      return {*dtype};
    }
    Dims dims;
    listUntil(']', [&] {
      const std::optional<Dim> size = Dim::parse(sizeExpression());
      if (!size) fail("a size");
      dims.push_back(*size);
    });
    return {*dtype, dims};
  }

  Tensor literal() {
    const Type declared = type();
    const std::optional<Ints> dims = declared.shape.constant();
    const int64_t count = dims ? checkedElementCount(*dims).value_or(-1) : -1;
    if (!dims || count < 0 || count > int64_t{1} << 30) fail("the fixed shape of a constant");
    if (declared.dtype == DType::String) {
      Allowance::require(count * sizeof(std::string));
      Strings strings(acceptWord("elided") ? count : 0);
      if (accept('[')) listUntil(']', [&] { strings.push_back(quoted()); });
      if (std::ssize(strings) != count) fail("as many elements as the shape has");
      return Tensor::ofStrings(*dims, strings);
    }
    Tensor tensor = Tensor::zeros(declared.dtype, *dims);
    if (acceptWord("elided")) return tensor;
    if (!isNumeric(declared.dtype)) fail("'elided'");
    if (acceptWord("random")) {
      std::mt19937 random(number<uint32_t>());
      for (int64_t i = 0; i < count; ++i)
        tensor.setDouble(i, static_cast<double>(random() % 1001) / 1000 - 0.5);
      return tensor;
    }
    int64_t index = 0;
    expect('[');
    listUntil(']', [&] {
      if (index == count) fail("as many elements as the shape has");
      if (isFloat(declared.dtype)) {
        tensor.setDouble(index++, number<double>());
      } else {
        tensor.setInt(index++, number<int64_t>());
      }
    });
    if (index != count) fail("as many elements as the shape has");
    return tensor;
  }

  bool atReal() { return peekWord().find_first_of(".en") != std::string::npos; }

  Attribute attribute() {
    if (peek() == '"') return quoted();
    if (acceptWord("opaque")) return OpaqueAttribute{quoted()};
    if (dtypeNamed(peekWord())) return literal();
    if (!accept('[')) return atReal() ? Attribute(number<float>()) : Attribute(number<int64_t>());
    const auto listOf = [&](auto entry) {
      std::vector<decltype(entry())> list;
      listUntil(']', [&] { list.push_back(entry()); });
      return Attribute(list);
    };
    if (peek() == '"') return listOf([&] { return quoted(); });
    if (atReal()) return listOf([&] { return number<float>(); });
    return listOf([&] { return number<int64_t>(); });
  }

  std::string valueName() {
    expect('%');
    return word();
  }

  Value* operand() {
    if (acceptWord("_")) return nullptr;
    if (peek() != '%') return graph_.constant(literal());
    const auto found = values_.find(valueName());
    if (found == values_.end()) fail("a value that is defined");
    return found->second;
  }

  void region(Region& region) {
    if (++depth_ > limits::kDeepestRegion) fail("less nesting");
    const bool isBody = &region == &graph_.body();
    expect('(');
    listUntil(')', [&] {
      const std::string name = valueName();
      const Type declared = accept(':') ? type() : Type();
      values_[name] = isBody ? graph_.addInput(acceptWord("as") ? quoted() : name, declared)
                             : region.addArgument(declared);
    });
    expect('{');
    while (!acceptWord(isBody ? "return" : "yield")) statement(region);
    Values results;
    listUntil('}', [&] {
      Value* result = results.emplace_back(operand());
      if (!result) fail("a value");
      if (isBody)
        graph_.addOutput(acceptWord("as") ? quoted() : fmt::format("output{}", results.size()),
                         result);
    });
    region.setResults(results);
    --depth_;
  }

  void statement(Region& parent) {
    Strings names;
    listUntil('=', [&] { names.push_back(valueName()); });
    if (dtypeNamed(peekWord()) && names.size() == 1) {
      values_[names[0]] = graph_.constant(literal());
      return;
    }
    const std::optional<Op> op = opNamed(word());
    if (!op || op == Op::Yield) fail("an operator");
    ForeignOp foreign;
    if (op == Op::Foreign) foreign = {quoted(), quoted()};
    Values operands;
    expect('(');
    listUntil(')', [&] { operands.push_back(operand()); });
    Attributes attrs;
    if (accept('{')) {
      listUntil('}', [&] {
        const std::string name = peek() == '"' ? quoted() : word();
        expect('=');
        attrs.set(name, attribute());
      });
    }
    Regions regions;
    while (acceptWord("do")) {
      if (op == Op::Foreign) foreign.regionNames.push_back(quoted());
      region(*regions.emplace_back(std::make_unique<Region>(graph_)));
    }
    Node* node = parent.insert(parent.terminator(), *op, operands, static_cast<int>(names.size()),
                               std::move(attrs), std::move(regions));
    if (op == Op::Foreign) node->setForeign(foreign);
    for (Value* result : node->results()) {
      values_[names[result->index()]] = result;
      if (accept(result->index() == 0 ? ':' : ',')) result->setType(type());
    }
    node->setLoc(acceptWord("at") ? quoted() : "");
  }

  Graph& graph_;
  std::map<std::string, Value*> values_;
  int depth_ = 0;
};

}  // namespace

Result<std::unique_ptr<Graph>> parseGraph(std::string_view text) {
  auto graph = std::make_unique<Graph>();
  try {
    Parser(text, *graph).parse();
  } catch (const SyntaxError& error) {
    return refuse(Reason::MalformedModel, {}, "{}", error.what());
  }
  if (const Status status = verify(*graph); !status)
    return refuse(Reason::MalformedModel, status.error().node, "{}", status.error().message);
  return graph;
}

}  // namespace cellfuse
