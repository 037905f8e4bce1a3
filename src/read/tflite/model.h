#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "files/mapped_file.h"
#include "formats/tflite/types.h"
#include "ir/type.h"
#include "read/common/rejection.h"

// A TFLite file in which every offset and index is checked. All of it points into the file.

namespace cellfuse::lite {

using tflite::BuiltinOperator;
using tflite::TensorType;
using Indices = std::vector<int>;

template <class T>
Ints intsOf(const flatbuffers::Vector<T>* list) {
  return list ? Ints(list->begin(), list->end()) : Ints();
}

inline std::string_view textOf(const flatbuffers::String* text) {
  return text ? std::string_view(text->c_str(), text->size()) : std::string_view();
}

struct TensorEntry {
  const tflite::Tensor* table = nullptr;
  int index = 0;
  std::string_view data;
  /// It keeps its value between calls, and starts as zeros.
  bool isState = false;
  /// Its integers stand for real numbers, which are what the IR holds.
  bool isQuantized = false;

  TensorType type() const { return table->type(); }
  Ints dims() const { return intsOf(table->shape()); }
  /// Made from the index if the file has none.
  std::string name() const;
  /// Of a quantised tensor, for one index of the quantised axis.
  float scale(size_t channel = 0) const;
  int64_t zeroPoint(size_t channel = 0) const;
};

struct OperatorEntry {
  const tflite::Operator* table = nullptr;
  BuiltinOperator code = BuiltinOperator::CUSTOM;
  std::string_view customCode;
  std::string_view customOptions;
  Indices inputs;  ///< -1 is an absent one.
  Indices outputs;
  /// They only give the scales inside an integer LSTM.
  Indices intermediates;
  /// The subgraphs that it runs: (condition, body), (then, else), or the only one.
  Indices callees;

  std::string name() const;
  bool isAmong(std::initializer_list<BuiltinOperator> codes) const {
    return std::ranges::count(codes, code) > 0;
  }
};

struct Subgraph {
  int index = 0;
  std::vector<TensorEntry> tensors;
  std::vector<OperatorEntry> operators;
  Indices inputs;
  Indices outputs;

  /// False for an absent one.
  bool holdsState(int tensor) const { return tensor >= 0 && tensors[tensor].isState; }
  /// Operators have no names, so their first result's serves.
  Location locationOf(const OperatorEntry& op) const;
};

struct Signature {
  struct Entry {
    std::string_view key;
    int tensor;
  };
  std::string_view key;
  int subgraph = 0;
  std::vector<Entry> inputs;
  std::vector<Entry> outputs;
};

struct Model {
  SharedBytes file;
  std::vector<Subgraph> subgraphs;  ///< At least one.
  std::vector<Signature> signatures;
  /// Whether the file tells scalars from tensors of unknown rank.
  bool statesRanks = false;
};

Model loadModel(const SharedBytes& file);

/// The real numbers that a tensor's data stand for: dense, and in float32 if they are quantised.
/// Others stay a view of the file. With `isSigned`, uint8 data hold symmetric int8 numbers, as the
/// weights of the first dynamic-range models do.
Tensor constantOf(const Model& model, const Subgraph& graph, const TensorEntry& tensor,
                  bool isSigned = false);

}  // namespace cellfuse::lite
