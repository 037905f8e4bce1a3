#pragma once

#include <span>

#include "read/common/tensorflow/ops/steps.h"
#include "read/common/tensorflow/schema/node_def.h"
#include "read/source.h"
#include "read/tflite/model.h"

// A lowering says in the IR what one TFLite operator means, most often by naming the TensorFlow
// operator that it is. Quantised tensors are real numbers here.

namespace cellfuse::lite {

using tflite::ActivationFunctionType;

/// A table in which every field has its default.
const void* emptyTable();

/// One from NONE to TANH, on floats.
Term activate(Term x, ActivationFunctionType activation);

/// An operator with the values of its inputs, and the place where its nodes go.
struct Call {
  Builder& b;
  const Subgraph& graph;
  const OperatorEntry& op;
  const ReadOptions& readOptions;
  /// Null for an absent one.
  Values inputs;
  /// The new values of the inputs that the operator overwrites, by their position.
  std::vector<std::pair<int, Value*>> overwritten;

  Value* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  /// Of an input that is present.
  const TensorEntry& inputTensor(size_t index) const { return graph.tensors[op.inputs.at(index)]; }
  Term term(size_t index) const { return {b, inputs.at(index)}; }
  /// The type that the file gives to a result; float32 for a quantised one.
  DType resultType(size_t index = 0) const;

  template <class Options>
  const Options& options() const {
    const bool isGiven =
        op.table->builtin_options() &&
        op.table->builtin_options_type() == tflite::BuiltinOptionsTraits<Options>::enum_value;
    return *static_cast<const Options*>(isGiven ? op.table->builtin_options() : emptyTable());
  }

  /// Whether the first input is quantised, and the result is to round and saturate as it does.
  bool runsOnIntegers() const;
  /// What the result `tensor` holds, if the operator computes `real` for it.
  Value* heldIn(const TensorEntry& tensor, Value* real) const;

  /// Refuses unless the input has this rank.
  void requireRank(size_t index, int rank) const;
  Values tensorFlow(const tf::NodeDef& def, const Values& operands) const;
  /// Lowers TensorFlow's operator `name` in this one's place.
  Values tensorFlow(std::string_view name, const Values& operands,
                    tf::NodeAttributes attributes = {}) const;
  /// Lowers the TensorFlow operator that this one's row names, on the same inputs.
  Values same(tf::NodeAttributes attributes) const;
  /// The one result of an operator with a fused activation, and perhaps a bias before that.
  Values activated(Value* x, ActivationFunctionType activation, Value* bias = nullptr) const;

  [[noreturn]] void unsupported(std::string_view what, Strings notes = {}) const;
  [[noreturn]] void malformed(std::string_view what) const;
};

struct Lowering {
  BuiltinOperator code;
  /// How many of the first inputs must be present.
  int inputs = 0;
  /// If null, it is `same` without attributes.
  Values (*lower)(Call&) = nullptr;
  /// The TensorFlow operator that it is, if one takes the same inputs.
  std::string_view same = {};
};

using Lowerings = std::span<const Lowering>;

Lowerings mathLowerings();
Lowerings networkLowerings();
Lowerings recurrentLowerings();
Lowerings shapeLowerings();

/// Flex operators, and TFLite's own operators on lists.
bool isKnownCustomOperator(std::string_view name);
Values lowerCustomOperator(Call& call);

bool hasLowering(const OperatorEntry& op);
/// Checks the operator against its row of the tables, and lowers it.
Values lower(Call& call);

/// Gives the products that `call` was lowered to, from `first` on, their weights as integers behind
/// a DequantizeLinear. ONNX Runtime would quantise float weights between such operators anew, with
/// scales of its own.
void restoreIntegerWeights(const Call& call, Node* first);

}  // namespace cellfuse::lite
