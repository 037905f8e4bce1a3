#include "read/cntk/network.h"

#include <algorithm>
#include <ranges>

namespace cellfuse::cntk {
namespace {

enum VariableCode : uint8_t { kInput = 0, kParameter = 2, kConstant = 3, kPlaceholder = 4 };

template <class T>
Result<T> required(std::optional<T> value, const Location& where, std::string_view key) {
  if (value) return std::move(*value);
  return refuse(Reason::MalformedModel, where, "the entry '{}' is missing or damaged", key);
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

  Result<std::unique_ptr<Network>> parse() && {
    const Dictionary& model = container_.root;
    if (model["Learners"])
      return refuse(Reason::UnknownFormat, {}, "the file is a CNTK trainer's state, not its model")
          .note("the model is the file of the same name without .ckp");
    CF_ASSIGN(const auto functions, listed(model, "primitive_functions"));
    CF_ASSIGN(const auto variables, listed(model, "inputs"));
    for (const Dictionary& entries : functions) CF_TRY(addFunction(entries));
    for (size_t i = 0; i < functions.size(); ++i) addResults(network_->functions[i], functions[i]);
    for (const Dictionary& entries : variables) CF_TRY(addVariable(entries));
    if (!container_.trailingData.empty())
      return refuse(Reason::MalformedModel, {}, "{} bytes after the weights belong to none of them",
                    container_.trailingData.size());
    for (size_t i = 0; i < functions.size(); ++i)
      CF_TRY(connect(network_->functions[i], functions[i]));
    for (size_t i = 0; i < functions.size(); ++i)
      if (network_->functions[i].op == Primitive::Block)
        CF_TRY(openBlock(network_->functions[i], functions[i]));
    CF_ASSIGN(network_->root, rootOf(model, {}));
    CF_TRY(findSources());
    markBlockBodies();
    return std::move(network_);
  }

 private:
  static Result<std::vector<Dictionary>> listed(const Dictionary& model, std::string_view key) {
    CF_ASSIGN(const auto entries, required(model[key].list(), {}, key));
    std::vector<Dictionary> dictionaries;
    for (const Entry& entry : entries) {
      CF_ASSIGN(dictionaries.emplace_back(), required(entry.dictionary(), {}, key));
    }
    return dictionaries;
  }

  Status addFunction(const Dictionary& entries) {
    Function& function = network_->functions.emplace_back();
    CF_ASSIGN(function.uid, required(entries["uid"].text(), {}, "uid"));
    if (!functionByUid_.emplace(function.uid, &function).second)
      return refuse(Reason::MalformedModel, function.uid, "two functions have this uid");
    function.name = entries["name"].text().value_or("");
    if (entries["type"].text() == "UserDefinedFunction") {
      function.opName = "UserDefinedFunction";
      return ok();
    }
    CF_ASSIGN(const int64_t code, required(entries["op"].integer(), function.uid, "op"));
    if (code >= 0 && code < static_cast<int64_t>(Primitive::Other))
      function.op = static_cast<Primitive>(code);
    function.opName = function.op == Primitive::Other
                          ? fmt::format("primitive {}", code)
                          : entries["block_function_op_name"].text().value_or(nameOf(function.op));
    CF_ASSIGN(function.attributes,
              required(entries["attributes"].dictionary(), function.uid, "attributes"));
    return ok();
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
      const Result<Function*> body = bodyOf(function, entries);
      count = body ? (*body)->results.size() : 0;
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

  Status addVariable(const Dictionary& entries) {
    CF_ASSIGN(const std::string uid, required(entries["uid"].text(), {}, "uid"));
    CF_ASSIGN(const int64_t code, required(entries["kind"].integer(), uid, "kind"));
    if (Variable* known = find(uid)) {
      // A placeholder with a result's uid stands for that result.
      if (code != kPlaceholder)
        return refuse(Reason::MalformedModel, uid, "two variables have this uid");
      known->declared = declarationOf(entries);
      return ok();
    }
    Variable& variable = network_->variables.emplace_back();
    network_->variableByUid.emplace(uid, &variable);
    variable.uid = uid;
    variable.name = entries["name"].text().value_or("");
    variable.declared = declarationOf(entries);
    // A placeholder that no block binds is an input too.
    variable.kind = Variable::Kind::Input;
    if (code == kInput || code == kPlaceholder) return ok();
    if (code != kParameter && code != kConstant)
      return refuse(Reason::MalformedModel, uid, "no variable is of kind {}", code);
    variable.kind = code == kParameter ? Variable::Kind::Parameter : Variable::Kind::Constant;
    CF_ASSIGN(const StoredArray array, required(entries["value"].array(), uid, "value"));
    CF_ASSIGN(variable.value, tensorOf(array, uid));
    // Inference may have regrouped the variable's axes after its value was made.
    if (const std::optional<Ints>& shape = variable.declared.shape;
        shape && checkedElementCount(*shape) == variable.value.size())
      variable.value = variable.value.reshaped(*shape);
    return ok();
  }

  Result<Tensor> tensorOf(StoredArray array, const Location& where) {
    const DType dtype = dtypeOfCode(array.dataType);
    if (dtype == DType::Unknown || !array.isDense)
      return refuse(Reason::UnsupportedFeature, where,
                    "only dense weights of float16, float32 or float64 are supported");
    const DType stored = dtype == DType::F16 ? DType::F32 : dtype;
    const std::optional<int64_t> count = checkedElementCount(array.shape);
    if (!count) return refuse(Reason::MalformedModel, where, "the weight's shape is impossible");
    const size_t size = byteSizeOf(stored, *count);
    if (array.elements.empty()) {
      array.elements = container_.trailingData.substr(0, size);
      container_.trailingData.remove_prefix(array.elements.size());
    }
    if (array.elements.size() != size)
      return refuse(Reason::MalformedModel, where,
                    "the weight has {} bytes, and its shape needs {}", array.elements.size(), size);
    return Tensor::view(stored, array.shape, array.elements, file_.owner).cast(dtype);
  }

  Result<Variables> variablesAt(const Function& function, const Dictionary& entries,
                                std::string_view key) {
    CF_ASSIGN(const auto uids, required(entries[key].list(), function.uid, key));
    Variables variables;
    for (const Entry& entry : uids) {
      CF_ASSIGN(const std::string uid, required(entry.text(), function.uid, key));
      if (!variables.emplace_back(find(uid)))
        return refuse(Reason::MalformedModel, function.uid, "the model has no variable {}", uid);
    }
    return variables;
  }

  Status connect(Function& function, const Dictionary& entries) {
    CF_ASSIGN(function.inputs, variablesAt(function, entries, "inputs"));
    if (function.op == Primitive::Combine) function.results = function.inputs;
    return ok();
  }

  Result<Function*> rootOf(const Dictionary& composite, const Location& where) const {
    CF_ASSIGN(const std::string uid, required(composite["root"].text(), where, "root"));
    const auto found = functionByUid_.find(uid);
    if (found != functionByUid_.end()) return found->second;
    return refuse(Reason::MalformedModel, where, "the model has no function {}", uid);
  }

  Result<Function*> bodyOf(const Function& block, const Dictionary& entries) const {
    constexpr std::string_view kKey = "block_function_composite";
    CF_ASSIGN(const Dictionary composite, required(entries[kKey].dictionary(), block.uid, kKey));
    return rootOf(composite, block.uid);
  }

  Status openBlock(Function& block, const Dictionary& entries) {
    CF_ASSIGN(Function* const body, bodyOf(block, entries));
    CF_ASSIGN(const Variables inner,
              variablesAt(block, entries, "block_function_composite_arguments_map_keys"));
    CF_ASSIGN(const Variables outer,
              variablesAt(block, entries, "block_function_composite_arguments_map_values"));
    if (inner.size() != outer.size() || body->results.size() != block.results.size())
      return refuse(Reason::MalformedModel, block.uid, "the block does not fit its body");
    for (size_t i = 0; i < inner.size(); ++i) {
      if (inner[i]->kind != Variable::Kind::Input)
        return refuse(Reason::MalformedModel, block.uid, "the block cannot bind {}", inner[i]->uid);
      inner[i]->kind = Variable::Kind::Argument;
      standsFor_[inner[i]] = outer[i];
    }
    for (size_t i = 0; i < block.results.size(); ++i)
      standsFor_[block.results[i]] = body->results[i];
    bodies_[&block] = body;
    return ok();
  }

  Status findSources() {
    for (Variable& variable : network_->variables) {
      Variables path{&variable};
      while (!path.back()->source && standsFor_.contains(path.back())) {
        path.push_back(standsFor_[path.back()]);
        if (path.size() > network_->variables.size())
          return refuse(Reason::MalformedModel, variable.uid, "the variable stands for itself");
      }
      Variable* source = path.back()->source ? path.back()->source : path.back();
      for (Variable* step : path) step->source = source;
      if (source->kind == Variable::Kind::Result && !source->declared.shape)
        source->declared = variable.declared;
    }
    return ok();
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

Result<std::unique_ptr<Network>> parseNetwork(const SharedBytes& file) {
  CF_ASSIGN(Container container, openContainer(file.view));
  return Parser(file, std::move(container)).parse();
}

}  // namespace cellfuse::cntk
