#include "read/cntk/network.h"

#include <ranges>

namespace cellfuse::cntk {
namespace {

enum VariableCode : uint8_t { kInput = 0, kParameter = 2, kConstant = 3, kPlaceholder = 4 };

template <class T>
T required(std::optional<T> value, const Location& where, std::string_view key) {
  if (value) return std::move(*value);
  malformedAt(where, "the entry '{}' is missing or damaged", key);
}

Declaration declarationOf(const Dictionary& entries) {
  Declaration declared{dtypeOfCode(entries["data_type"].integer().value_or(0)),
                       entries["shape"].shape(), std::vector<Axis>()};
  for (const Entry& entry : entries["dynamic_axis"].list().value_or(std::vector<Entry>(1))) {
    const Axis axis = entry.axis().value_or(Axis{});
    if (axis.kind != Axis::Kind::Batch && axis.kind != Axis::Kind::Sequence) {
      declared.dynamicAxes.reset();
      break;
    }
    declared.dynamicAxes->push_back(axis);
  }
  return declared;
}

class Parser {
 public:
  Parser(const SharedBytes& file, Container container)
      : file_(file), container_(std::move(container)) {}

  std::unique_ptr<Network> parse() && {
    const Dictionary& model = container_.root;
    if (model["Learners"])
      reject(refuse(Reason::UnknownFormat, {}, "the file is a CNTK trainer's state, not its model")
                 .note("the model is the file of the same name without .ckp"));
    const auto functions = dictionariesAt(model, "primitive_functions");
    const auto variables = dictionariesAt(model, "inputs");
    for (const Dictionary& entries : functions) addFunction(entries);
    for (size_t i = 0; i < functions.size(); ++i) addResults(network_->functions[i], functions[i]);
    for (const Dictionary& entries : variables) addVariable(entries);
    if (!container_.trailingData.empty())
      malformed("{} bytes after the weights belong to none of them",
                container_.trailingData.size());
    for (size_t i = 0; i < functions.size(); ++i) connect(network_->functions[i], functions[i]);
    for (size_t i = 0; i < functions.size(); ++i)
      if (network_->functions[i].op == Primitive::Block)
        openBlock(network_->functions[i], functions[i]);
    network_->root = rootOf(model, {});
    findSources();
    markBlockBodies();
    return std::move(network_);
  }

 private:
  static std::vector<Dictionary> dictionariesAt(const Dictionary& model, std::string_view key) {
    std::vector<Dictionary> dictionaries;
    for (const Entry& entry : required(model[key].list(), {}, key))
      dictionaries.push_back(required(entry.dictionary(), {}, key));
    return dictionaries;
  }

  void addFunction(const Dictionary& entries) {
    Function& function = network_->functions.emplace_back();
    function.uid = required(entries["uid"].text(), {}, "uid");
    if (!functionByUid_.emplace(function.uid, &function).second)
      malformedAt(function.uid, "two functions have this uid");
    function.name = entries["name"].text().value_or("");
    if (entries["type"].text() == "UserDefinedFunction") {
      function.opName = "UserDefinedFunction";
      return;
    }
    const int64_t code = required(entries["op"].integer(), function.uid, "op");
    if (code >= 0 && code < static_cast<int64_t>(Primitive::Other))
      function.op = static_cast<Primitive>(code);
    function.opName = function.op == Primitive::Other
                          ? fmt::format("primitive {}", code)
                          : entries["block_function_op_name"].text().value_or(nameOf(function.op));
    function.attributes = required(entries["attributes"].dictionary(), function.uid, "attributes");
  }

  // Results are not listed. A block's body comes before the block.
  void addResults(Function& function, const Dictionary& entries) {
    size_t count = 1;
    if (function.op == Primitive::Combine) {
      count = entries["inputs"].list().value_or(std::vector<Entry>()).size();
      function.results.resize(count);
      return;
    }
    if (function.op == Primitive::Block) {
      try {
        count = bodyOf(function, entries)->results.size();
      } catch (const Rejected&) {
        count = 0;  // openBlock reports it.
      }
    } else if (function.op == Primitive::TopK ||
               (function.op == Primitive::UnpackSequence &&
                function.attributes["sequenceUnpackSuppressMaskOutput"].integer() == 0)) {
      count = 2;
    }
    while (function.results.size() < count) addResult(function);
  }

  Variable* addResult(Function& function) {
    Variable& result = network_->variables.emplace_back();
    result.uid = fmt::format("{}_Output_{}", function.uid, function.results.size());
    result.name = function.name;
    result.producer = &function;
    network_->variableByUid.emplace(result.uid, &result);
    return function.results.emplace_back(&result);
  }

  // A user's function may have any number of results, which only their uses show.
  Variable* find(const std::string& uid) {
    if (const auto found = network_->variableByUid.find(uid);
        found != network_->variableByUid.end())
      return found->second;
    const auto owner = functionByUid_.find(uid.substr(0, uid.rfind("_Output_")));
    if (owner == functionByUid_.end() || owner->second->op != Primitive::Other) return nullptr;
    Variable* result = addResult(*owner->second);
    result->uid = uid;
    return network_->variableByUid[uid] = result;
  }

  void addVariable(const Dictionary& entries) {
    const std::string uid = required(entries["uid"].text(), {}, "uid");
    const int64_t code = required(entries["kind"].integer(), uid, "kind");
    if (Variable* known = find(uid)) {
      // A placeholder with a result's uid stands for that result.
      if (code != kPlaceholder) malformedAt(uid, "two variables have this uid");
      known->declared = declarationOf(entries);
      return;
    }
    Variable& variable = network_->variables.emplace_back();
    network_->variableByUid.emplace(uid, &variable);
    variable.uid = uid;
    variable.name = entries["name"].text().value_or("");
    variable.declared = declarationOf(entries);
    // A placeholder that no block binds is an input too.
    variable.kind = Variable::Kind::Input;
    if (code == kInput || code == kPlaceholder) return;
    if (code != kParameter && code != kConstant)
      malformedAt(uid, "no variable is of kind {}", code);
    variable.kind = code == kParameter ? Variable::Kind::Parameter : Variable::Kind::Constant;
    variable.value = tensorOf(required(entries["value"].array(), uid, "value"), uid);
    // Inference may have regrouped the variable's axes after its value was made.
    if (const std::optional<Ints>& shape = variable.declared.shape;
        shape && checkedElementCount(*shape) == variable.value.size())
      variable.value = variable.value.reshaped(*shape);
  }

  Tensor tensorOf(StoredArray array, const Location& where) {
    const DType dtype = dtypeOfCode(array.dataType);
    if (dtype == DType::Unknown || !array.isDense)
      reject(Reason::UnsupportedFeature, where,
             "only dense weights of float16, float32 or float64 are supported");
    const DType stored = dtype == DType::F16 ? DType::F32 : dtype;
    const std::optional<int64_t> count = checkedElementCount(array.shape);
    if (!count) malformedAt(where, "the weight's shape is impossible");
    const size_t size = byteSizeOf(stored, *count);
    if (array.elements.empty()) {
      array.elements = container_.trailingData.substr(0, size);
      container_.trailingData.remove_prefix(array.elements.size());
    }
    if (array.elements.size() != size)
      malformedAt(where, "the weight has {} bytes, and its shape needs {}", array.elements.size(),
                  size);
    return Tensor::view(stored, array.shape, array.elements, file_.owner).cast(dtype);
  }

  Variables variablesAt(const Function& function, const Dictionary& entries, std::string_view key) {
    Variables variables;
    for (const Entry& entry : required(entries[key].list(), function.uid, key)) {
      const std::string uid = required(entry.text(), function.uid, key);
      if (!variables.emplace_back(find(uid)))
        malformedAt(function.uid, "the model has no variable {}", uid);
    }
    return variables;
  }

  void connect(Function& function, const Dictionary& entries) {
    function.inputs = variablesAt(function, entries, "inputs");
    if (function.op == Primitive::Combine) function.results = function.inputs;
  }

  Function* rootOf(const Dictionary& composite, const Location& where) const {
    const std::string uid = required(composite["root"].text(), where, "root");
    const auto found = functionByUid_.find(uid);
    if (found != functionByUid_.end()) return found->second;
    malformedAt(where, "the model has no function {}", uid);
  }

  Function* bodyOf(const Function& block, const Dictionary& entries) const {
    constexpr std::string_view kKey = "block_function_composite";
    return rootOf(required(entries[kKey].dictionary(), block.uid, kKey), block.uid);
  }

  void openBlock(Function& block, const Dictionary& entries) {
    Function* body = bodyOf(block, entries);
    const Variables inner =
        variablesAt(block, entries, "block_function_composite_arguments_map_keys");
    const Variables outer =
        variablesAt(block, entries, "block_function_composite_arguments_map_values");
    if (inner.size() != outer.size() || body->results.size() != block.results.size())
      malformedAt(block.uid, "the block does not fit its body");
    for (size_t i = 0; i < inner.size(); ++i) {
      if (inner[i]->kind != Variable::Kind::Input)
        malformedAt(block.uid, "the block cannot bind {}", inner[i]->uid);
      inner[i]->kind = Variable::Kind::Argument;
      standsFor_[inner[i]] = outer[i];
    }
    for (size_t i = 0; i < block.results.size(); ++i)
      standsFor_[block.results[i]] = body->results[i];
    bodies_[&block] = body;
  }

  void findSources() {
    for (Variable& variable : network_->variables) {
      Variables path{&variable};
      while (!path.back()->source && standsFor_.contains(path.back())) {
        path.push_back(standsFor_[path.back()]);
        if (path.size() > network_->variables.size())
          malformedAt(variable.uid, "the variable stands for itself");
      }
      Variable* source = path.back()->source ? path.back()->source : path.back();
      for (Variable* step : path) step->source = source;
      if (source->kind == Variable::Kind::Result && !source->declared.shape)
        source->declared = variable.declared;
    }
  }

  // An outer block comes after the blocks in it, so it claims their bodies first.
  void markBlockBodies() {
    for (const Function& block : std::views::reverse(network_->functions)) {
      if (block.op != Primitive::Block || block.block) continue;
      for (std::vector<Function*> pending{bodies_[&block]}; !pending.empty();) {
        Function* function = pending.back();
        pending.pop_back();
        if (function->block || function == &block) continue;
        function->block = &block;
        if (function->op == Primitive::Block) pending.push_back(bodies_[function]);
        for (const Variable* input : function->inputs)
          if (input->producer) pending.push_back(input->producer);
      }
    }
  }

  const SharedBytes& file_;
  Container container_;
  std::unique_ptr<Network> network_ = std::make_unique<Network>();
  std::unordered_map<std::string, Function*> functionByUid_;
  std::unordered_map<const Variable*, Variable*> standsFor_;
  std::unordered_map<const Function*, Function*> bodies_;
};

}  // namespace

DType dtypeOfCode(int64_t code) {
  return code == 1 ? DType::F32 : code == 2 ? DType::F64 : code == 4 ? DType::F16 : DType::Unknown;
}

std::unique_ptr<Network> parseNetwork(const SharedBytes& file) {
  return Parser(file, openContainer(file.view)).parse();
}

}  // namespace cellfuse::cntk
