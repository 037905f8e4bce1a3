#include "ir/text/print.h"

#include <unordered_map>

namespace cellfuse {
namespace {

std::string inQuotes(std::string_view text) {
  std::string out = "\"";
  for (const unsigned char c : text) {
    const bool isPlain = c >= ' ' && c < 0x7f && c != '"' && c != '\\';
    out += isPlain ? std::string(1, static_cast<char>(c)) : fmt::format("\\{:02x}", c);
  }
  return out + "\"";
}

// With a point, so that it does not read as an integer.
std::string real(float number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

template <class List, class Format>
std::string joined(const List& list, Format format) {
  std::string text;
  for (const auto& entry : list) text += ", " + format(entry);
  return text.empty() ? text : text.substr(2);
}

class Printer {
 public:
  explicit Printer(const PrintOptions& options) : options_(options) {}

  std::string print(const Graph& graph) {
    out_ = "graph";
    printRegion(graph.body(), "", &graph);
    return std::move(out_) + "\n";
  }

 private:
  std::string literal(const Tensor& tensor) const {
    std::string elements = "elided";
    if (tensor.size() <= options_.largestConstant) {
      const auto number = [&](double x) {
        return tensor.dtype() == DType::F32 ? fmt::format("{}", static_cast<float>(x))
                                            : fmt::format("{}", x);
      };
      if (tensor.dtype() == DType::String) {
        elements = "[" + joined(tensor.strings(), inQuotes) + "]";
      } else if (isFloat(tensor.dtype())) {
        elements = "[" + joined(tensor.toDoubles(), number) + "]";
      } else if (isNumeric(tensor.dtype())) {
        elements = "[" + joined(tensor.toInts(), [](int64_t x) { return std::to_string(x); }) + "]";
      }
    }
    return Type::of(tensor).str() + " " + elements;
  }

  std::string attribute(const Attribute& value) const {
    const auto integer = [](int64_t x) { return std::to_string(x); };
    if (const auto* x = std::get_if<int64_t>(&value)) return integer(*x);
    if (const auto* x = std::get_if<float>(&value)) return real(*x);
    if (const auto* x = std::get_if<std::string>(&value)) return inQuotes(*x);
    if (const auto* x = std::get_if<Ints>(&value)) return "[" + joined(*x, integer) + "]";
    if (const auto* x = std::get_if<Floats>(&value)) return "[" + joined(*x, real) + "]";
    if (const auto* x = std::get_if<Strings>(&value)) return "[" + joined(*x, inQuotes) + "]";
    if (const auto* x = std::get_if<Tensor>(&value)) return literal(*x);
    return "opaque " + inQuotes(std::get<OpaqueAttribute>(value).bytes);
  }

  std::string nameFor(const Value* value) {
    if (!value) return "_";
    if (value->constant()) return literal(*value->constant());
    return fmt::format("%{}", numbers_.try_emplace(value, numbers_.size()).first->second);
  }

  std::string names(const Values& values) {
    return joined(values, [&](const Value* value) { return nameFor(value); });
  }

  void printRegion(const Region& region, const std::string& indent, const Graph* graph) {
    const auto port = [&](const Port& entry) {
      return options_.annotations ? " as " + inQuotes(entry.name) : "";
    };
    const auto argument = [&](const Value* value) {
      const bool showsType = graph || options_.annotations;
      return nameFor(value) + (showsType ? ": " + value->type().str() : "") +
             (graph ? port(graph->inputs[value->index()]) : "");
    };
    out_ += "(" + joined(region.arguments(), argument) + ") {\n";
    for (const Node* node : region.nodes()) printNode(*node, indent + "  ");
    size_t index = 0;
    const auto result = [&](const Value* value) {
      return nameFor(value) + (graph ? port(graph->outputs[index++]) : "");
    };
    out_ += indent + (graph ? "  return " : "  yield ") + joined(region.results(), result);
    out_ += "\n" + indent + "}";
  }

  void printNode(const Node& node, const std::string& indent) {
    out_ += indent + names(node.results()) + " = " + std::string(nameOf(node.op()));
    if (const ForeignOp* foreign = node.foreign())
      out_ += " " + inQuotes(foreign->domain) + " " + inQuotes(foreign->name);
    out_ += "(" + names(node.operands()) + ")";
    Attributes attrs = node.attrs();
    if (!options_.annotations && isCell(node.op())) attrs.erase("error");
    const auto entry = [&](const Attributes::Entry& e) {
      return (node.foreign() ? inQuotes(e.first) : e.first) + " = " + attribute(e.second);
    };
    if (!attrs.empty()) out_ += " {" + joined(attrs, entry) + "}";
    for (size_t i = 0; i < node.regions().size(); ++i) {
      out_ += " do " + (node.foreign() ? inQuotes(node.foreign()->regionNames[i]) : "");
      printRegion(*node.regions()[i], indent, nullptr);
    }
    if (options_.annotations) {
      out_ += " : " + joined(node.results(), [](const Value* v) { return v->type().str(); });
      if (!node.loc().empty()) out_ += " at " + inQuotes(node.loc());
    }
    out_ += "\n";
  }

  const PrintOptions& options_;
  std::unordered_map<const Value*, size_t> numbers_;
  std::string out_;
};

}  // namespace

std::string printGraph(const Graph& graph, const PrintOptions& options) {
  return Printer(options).print(graph);
}

}  // namespace cellfuse
