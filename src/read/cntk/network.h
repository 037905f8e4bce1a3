#pragma once

#include <deque>
#include <unordered_map>

#include "read/cntk/dictionary.h"
#include "read/cntk/primitive.h"

// A CNTK model as the file has it: variables, and functions that may form cycles. A block's body
// lies among the other functions, and `Variable::source` looks through its boundary.

namespace cellfuse::cntk {

struct Function;

/// What a file says of a variable. For a function's result it says so only sometimes.
struct Declaration {
  DType dtype = DType::Unknown;
  /// Without the dynamic axes. Nothing if even the rank is open.
  std::optional<Ints> shape;
  /// The sequence axis, if there is one, then the batch axis. Nothing if they are open.
  std::optional<std::vector<Axis>> dynamicAxes;
};

struct Variable {
  enum class Kind : uint8_t {
    Input,
    Parameter,
    Constant,
    Result,
    /// Stands for another variable inside a block.
    Argument,
  };

  Kind kind = Kind::Result;
  std::string uid;
  std::string name;
  Declaration declared;
  Tensor value;                  ///< Of a parameter or a constant.
  Function* producer = nullptr;  ///< Of a result.
  /// The input, weight or primitive's result that this is. It is its own source.
  Variable* source = nullptr;

  const std::string& label() const { return name.empty() ? uid : name; }
};

using Variables = std::vector<Variable*>;

struct Function {
  Primitive op = Primitive::Other;
  /// The primitive's name, or the kind of a block or of a user's function.
  std::string opName;
  std::string uid;
  std::string name;
  Dictionary attributes;
  Variables inputs;
  /// A Combine's results are its inputs.
  Variables results;
  /// The outermost block that this lies in, if any.
  const Function* block = nullptr;

  const std::string& label() const { return name.empty() ? uid : name; }
  Location location() const { return block ? block->label() + "/" + label() : label(); }
  bool isDelay() const { return op == Primitive::PastValue || op == Primitive::FutureValue; }
  Variable* operand(size_t index) const { return inputs.at(index)->source; }
};

struct Network {
  std::deque<Variable> variables;
  std::deque<Function> functions;
  std::unordered_map<std::string, Variable*> variableByUid;
  const Function* root = nullptr;
};

/// The type that a code in the file stands for; Unknown for any but the three real ones.
DType dtypeOfCode(int64_t code);

std::unique_ptr<Network> parseNetwork(const SharedBytes& file);

}  // namespace cellfuse::cntk
