#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "formats/tflite/types.h"
#include "targets/tflite/kernels.h"
#include "targets/tflite/program.h"

namespace cellfuse::tflite_writer {
namespace {

template <class T>
using Offsets = std::vector<flatbuffers::Offset<T>>;

constexpr uint32_t kSchemaVersion = 3;
constexpr size_t kAlignment = 16;
// A flatbuffer's offsets are signed 32-bit numbers.
constexpr size_t kLargestFile = (size_t{1} << 31) - (size_t{1} << 20);

struct TensorHash {
  size_t operator()(const Tensor& tensor) const { return tensor.hash(); }
};

// No less than the file takes.
size_t sizeBound(const Program& program) {
  constexpr size_t kPerTable = 256;
  size_t size = kPerTable;
  for (const auto& [key, text] : program.metadata) size += kPerTable + key.size() + text.size();
  std::unordered_set<Tensor, TensorHash> seen;
  for (const Subgraph& subgraph : program.subgraphs) {
    for (const Operator& op : subgraph.operators)
      size += kPerTable + (op.inputs.size() + op.outputs.size()) * sizeof(Id);
    for (const Slot& slot : subgraph.tensors) {
      size +=
          kPerTable + 2 * slot.name.size() + slot.scales.size() * (sizeof(float) + sizeof(int64_t));
      if (slot.data && seen.insert(*slot.data).second) size += slot.data->bytes().size();
    }
  }
  return size;
}

class Serializer {
 public:
  explicit Serializer(size_t capacity) : file_(capacity) {
    buffers_.push_back(tflite::CreateBuffer(file_));
  }

  flatbuffers::DetachedBuffer write(const Program& program) {
    Offsets<tflite::SubGraph> subgraphs;
    for (const Subgraph& subgraph : program.subgraphs) subgraphs.push_back(write(subgraph));
    Offsets<tflite::SignatureDef> signatures;
    for (const Signature& signature : program.signatures) {
      const Offsets<tflite::TensorMap> inputs = write(signature.inputs);
      const Offsets<tflite::TensorMap> outputs = write(signature.outputs);
      signatures.push_back(tflite::CreateSignatureDefDirect(
          file_, &inputs, &outputs, signature.key.c_str(), signature.subgraph));
    }
    Offsets<tflite::Metadata> metadata;
    for (const auto& [key, text] : program.metadata)
      metadata.push_back(tflite::CreateMetadataDirect(file_, key.c_str(), addBuffer(text)));
    tflite::FinishModelBuffer(
        file_,
        tflite::CreateModelDirect(file_, kSchemaVersion, &codes_, &subgraphs, "cellfuse", &buffers_,
                                  metadata.empty() ? nullptr : &metadata, &signatures));
    return file_.Release();
  }

 private:
  uint32_t addBuffer(std::string_view bytes) {
    file_.ForceVectorAlignment(bytes.size(), 1, kAlignment);
    const auto data =
        file_.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    buffers_.push_back(tflite::CreateBuffer(file_, data));
    return static_cast<uint32_t>(buffers_.size()) - 1;
  }

  uint32_t bufferOf(const Tensor& data) {
    const auto [entry, isNew] = bufferIndices_.try_emplace(data);
    if (isNew) entry->second = addBuffer(data.bytes());
    return entry->second;
  }

  uint32_t codeOf(Builtin code, int version) {
    const auto [entry, isNew] = codeIndices_.try_emplace({code, version}, codes_.size());
    const Builtin old = std::min(code, Builtin::PLACEHOLDER_FOR_GREATER_OP_CODES);
    if (isNew)
      codes_.push_back(
          tflite::CreateOperatorCode(file_, static_cast<int8_t>(old), 0, version, code));
    return entry->second;
  }

  // Tensors share what they can: with a scale for each row, this is much of a small file.
  flatbuffers::Offset<tflite::QuantizationParameters> quantizationOf(const Slot& slot) {
    if (!slot.isQuantized()) return {};
    const Ints zeros = slot.zeroPoints.empty() ? Ints(slot.scales.size()) : slot.zeroPoints;
    auto& zeroPoints = zeroPoints_[zeros];
    if (zeroPoints.IsNull()) zeroPoints = file_.CreateVector(zeros);
    auto& table = quantizations_[{slot.scales, zeroPoints.o, slot.scaledAxis}];
    if (table.IsNull())
      table = tflite::CreateQuantizationParameters(file_, 0, 0, file_.CreateVector(slot.scales),
                                                   zeroPoints, {}, 0, slot.scaledAxis);
    return table;
  }

  flatbuffers::Offset<tflite::Tensor> write(const Slot& slot) {
    std::vector<int32_t> sizes;
    std::vector<int32_t> signature;
    for (const Dim& size : slot.type.shape.dims()) {
      signature.push_back(size.isConstant() ? static_cast<int32_t>(size.value()) : -1);
      sizes.push_back(size.isConstant() ? signature.back() : 1);
    }
    if (!slot.firstSizes.empty()) sizes.assign(slot.firstSizes.begin(), slot.firstSizes.end());
    const auto quantization = quantizationOf(slot);
    const uint32_t buffer = slot.data ? bufferOf(*slot.data) : 0;
    const tflite::TensorType type =
        slot.isResource ? tflite::TensorType::RESOURCE : *tflite::tensorTypeOf(slot.type.dtype);
    return tflite::CreateTensorDirect(file_, &sizes, type, buffer, slot.name.c_str(), quantization,
                                      slot.isVariable, 0, sizes == signature ? nullptr : &signature,
                                      slot.type.shape.hasRank());
  }

  flatbuffers::Offset<tflite::SubGraph> write(const Subgraph& subgraph) {
    Offsets<tflite::Tensor> tensors;
    for (const Slot& slot : subgraph.tensors) tensors.push_back(write(slot));
    Offsets<tflite::Operator> operators;
    for (const Operator& op : subgraph.operators) {
      const WrittenOptions options = writeOptions(file_, op, subgraph);
      const uint32_t code = codeOf(op.code, versionOf(op, subgraph));
      operators.push_back(tflite::CreateOperatorDirect(
          file_, code, &op.inputs, &op.outputs, options.type, options.table, nullptr,
          op.intermediates.empty() ? nullptr : &op.intermediates));
    }
    return tflite::CreateSubGraphDirect(file_, &tensors, &subgraph.inputs, &subgraph.outputs,
                                        &operators, subgraph.name.c_str());
  }

  Offsets<tflite::TensorMap> write(const SignaturePorts& ports) {
    Offsets<tflite::TensorMap> maps;
    for (const auto& [key, id] : ports)
      maps.push_back(tflite::CreateTensorMapDirect(file_, key.c_str(), id));
    return maps;
  }

  flatbuffers::FlatBufferBuilder file_;
  Offsets<tflite::Buffer> buffers_;
  Offsets<tflite::OperatorCode> codes_;
  std::unordered_map<Tensor, uint32_t, TensorHash> bufferIndices_;
  std::map<std::pair<Builtin, int>, uint32_t> codeIndices_;
  std::map<Ints, flatbuffers::Offset<flatbuffers::Vector<int64_t>>> zeroPoints_;
  std::map<std::tuple<Floats, uint32_t, int>, flatbuffers::Offset<tflite::QuantizationParameters>>
      quantizations_;
};

}  // namespace

Result<flatbuffers::DetachedBuffer> serialize(const Program& program) {
  for (const Subgraph& subgraph : program.subgraphs)
    for (const Slot& slot : subgraph.tensors)
      for (const Dim& size : slot.type.shape.dims())
        if (size.isConstant() && !std::in_range<int32_t>(size.value()))
          return refuse(Reason::Limit, slot.name, "TFLite has no axis of {} elements",
                        size.value());
  const size_t capacity = sizeBound(program);
  if (capacity > kLargestFile)
    return refuse(Reason::Limit, {}, "the result would take more than the 2 GB of a flatbuffer")
        .advise("--quantize makes the weights smaller, and an .onnx file has no such limit");
  return Serializer(capacity).write(program);
}

}  // namespace cellfuse::tflite_writer
