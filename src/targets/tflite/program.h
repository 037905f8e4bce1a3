#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "formats/tflite/schema_generated.h"
#include "ir/attributes.h"
#include "ir/type.h"
#include "support/result.h"

// A TFLite model in memory, between the emitter and the file.

namespace cellfuse::tflite_writer {

using Builtin = tflite::BuiltinOperator;
using FusedActivation = tflite::ActivationFunctionType;

/// A tensor's index in its subgraph.
using Id = int32_t;
using Ids = std::vector<Id>;
inline constexpr Id kAbsent = -1;

inline bool isAmong(Builtin code, std::initializer_list<Builtin> codes) {
  return std::ranges::count(codes, code) > 0;
}

struct Slot {
  Type type;
  std::string name;
  std::optional<Tensor> data;
  /// A fused operator's state, which it updates in place.
  bool isVariable = false;
  /// Of a quantised tensor: one scale, or one for each index of `scaledAxis`.
  Floats scales;
  /// A resource variable's handle, whatever its type says.
  bool isResource = false;
  /// One for each scale, or none if all are 0.
  Ints zeroPoints;
  int scaledAxis = 0;
  /// Of an open shape, until a caller resizes it. If empty, each open size is 1.
  Ints firstSizes;

  bool isQuantized() const { return !scales.empty(); }
};

struct Operator {
  Builtin code = Builtin::ADD;
  Ids inputs;
  Ids outputs;
  /// By the names that the schema gives them.
  Attributes options;
  FusedActivation activation = FusedActivation::NONE;
  Location loc;
  /// Tensors without elements, which only give the scales inside an integer LSTM.
  Ids intermediates;
};

struct Subgraph {
  std::string name;
  std::deque<Slot> tensors;
  std::vector<Operator> operators;
  Ids inputs;
  Ids outputs;

  Id add(Slot slot) {
    tensors.push_back(std::move(slot));
    return static_cast<Id>(tensors.size()) - 1;
  }
  /// For each tensor, how many operators and outputs read it.
  std::vector<int> countReaders() const;
};

/// Keys, and tensors of a signature's subgraph.
using SignaturePorts = std::vector<std::pair<std::string, Id>>;

struct Signature {
  std::string key;
  uint32_t subgraph = 0;
  SignaturePorts inputs;
  SignaturePorts outputs;
};

/// A variable that lasts between calls. It starts as `saved`, or else as zeros.
struct Resource {
  /// Not empty if several signatures use it.
  std::string key;
  std::string name;
  Type type;
  std::optional<Tensor> saved;
};

struct Program {
  std::deque<Subgraph> subgraphs;
  /// The weights are going to be int8.
  bool isHybrid = false;
  /// Whether it may have any.
  bool hasVariableTensors = true;
  /// It is going to compute with integers.
  bool isInteger = false;
  std::vector<Signature> signatures;
  std::vector<Resource> resources;
  std::vector<std::pair<std::string, std::string>> metadata;
};

/// Drops the operators and tensors that nothing reads.
void dropUnread(Subgraph& subgraph);

/// Takes biases and activations into the operators before them, and drops what nothing reads.
void tidy(Subgraph& subgraph);

/// Copies the tensors that LiteRT would overwrite while they are still needed.
void protectSharedTensors(Subgraph& subgraph);

/// Keeps TensorFlow Lite 2.14's XNNPACK from a model that it would get wrong once it is resized.
void protectFromResizing(Program& program);

/// Keeps LiteRT from copying a loop's buffers at every step. Afterwards a tensor may be written
/// twice.
void updateBuffersInPlace(Program& program);

Result<flatbuffers::DetachedBuffer> serialize(const Program& program);

struct WrittenOptions {
  tflite::BuiltinOptions type = tflite::BuiltinOptions::NONE;
  flatbuffers::Offset<void> table;
};

WrittenOptions writeOptions(flatbuffers::FlatBufferBuilder& file, const Operator& op,
                            const Subgraph& subgraph);

}  // namespace cellfuse::tflite_writer
