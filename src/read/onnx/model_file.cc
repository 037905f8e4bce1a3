#include "read/onnx/model_file.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <limits>
#include <set>

#include "formats/onnx/types.h"
#include "read/common/rejection.h"
#include "read/onnx/reader.h"
#include "support/wire.h"

namespace cellfuse {

bool looksLikeOnnx(std::string_view bytes) {
  using Model = onnx::ModelProto;
  // SavedModels and CNTK models also start with a version in field 1, but theirs is 1 or 2.
  constexpr uint64_t kFirstDistinctVersion = 3;
  constexpr uint64_t kImplausibleVersion = 100;
  uint64_t version = 0;
  while (const auto field = takeField(bytes)) {
    const bool isInteger = field->number == Model::kIrVersionFieldNumber ||
                           field->number == Model::kModelVersionFieldNumber;
    if (field->delimited == isInteger) return false;
    if (field->number == Model::kGraphFieldNumber) return true;
    if (field->number == Model::kIrVersionFieldNumber) version = field->integer;
  }
  return version >= kFirstDistinctVersion && version < kImplausibleVersion;
}

namespace onnx_reader {
namespace {

namespace fs = std::filesystem;
using onnx::TensorProto;

constexpr size_t kLargestCopiedTensor = 1024;
constexpr int kDeepestMessage = 100;  // As protobuf's own parser.
constexpr int64_t kLargestSparseTensor = int64_t{1} << 28;
/// In TensorProto::external_data, for raw data that was left in the model's file.
constexpr const char* kOwnOffset = "cellfuse.offset";
constexpr const char* kOwnLength = "cellfuse.length";

enum class Message : uint8_t { Model, Function, Graph, Node, Attribute, Sparse, Tensor };

/// The message in a field, if there may be weights in it.
std::optional<Message> messageIn(Message outer, uint64_t field) {
  using enum Message;
  struct Edge {
    Message outer;
    uint64_t field;
    Message inner;
  };
  static constexpr Edge kEdges[] = {
      {Model, onnx::ModelProto::kGraphFieldNumber, Graph},
      {Model, onnx::ModelProto::kFunctionsFieldNumber, Function},
      {Function, onnx::FunctionProto::kNodeFieldNumber, Node},
      {Graph, onnx::GraphProto::kNodeFieldNumber, Node},
      {Graph, onnx::GraphProto::kInitializerFieldNumber, Tensor},
      {Node, onnx::NodeProto::kAttributeFieldNumber, Attribute},
      {Attribute, onnx::AttributeProto::kTFieldNumber, Tensor},
      {Attribute, onnx::AttributeProto::kGFieldNumber, Graph},
      {Attribute, onnx::AttributeProto::kTensorsFieldNumber, Tensor},
      {Attribute, onnx::AttributeProto::kGraphsFieldNumber, Graph},
      {Attribute, onnx::AttributeProto::kSparseTensorFieldNumber, Sparse},
      {Attribute, onnx::AttributeProto::kSparseTensorsFieldNumber, Sparse},
      {Function, onnx::FunctionProto::kAttributeProtoFieldNumber, Attribute},
      {Graph, onnx::GraphProto::kSparseInitializerFieldNumber, Sparse},
      {Sparse, onnx::SparseTensorProto::kValuesFieldNumber, Tensor},
      {Sparse, onnx::SparseTensorProto::kIndicesFieldNumber, Tensor},
  };
  for (const Edge& edge : kEdges)
    if (edge.outer == outer && edge.field == field) return edge.inner;
  return std::nullopt;
}

std::string referenceTo(std::string_view data, std::string_view file) {
  TensorProto reference;
  const auto add = [&](const char* key, size_t value) {
    auto* entry = reference.add_external_data();
    entry->set_key(key);
    entry->set_value(std::to_string(value));
  };
  add(kOwnOffset, data.data() - file.data());
  add(kOwnLength, data.size());
  return reference.SerializeAsString();
}

/// The message with each large raw_data replaced by its place in `file`. Nothing if malformed.
std::optional<std::string> withoutWeights(std::string_view bytes, Message message,
                                          std::string_view file, int depth) {
  if (depth > kDeepestMessage) return std::nullopt;
  std::string slim;
  while (!bytes.empty()) {
    const auto field = takeField(bytes);
    if (!field) return std::nullopt;
    const bool isLarge = field->payload.size() > kLargestCopiedTensor;
    if (isLarge && message == Message::Tensor &&
        field->number == TensorProto::kRawDataFieldNumber) {
      slim += referenceTo(field->payload, file);
    } else if (const auto inner = messageIn(message, field->number); inner && isLarge) {
      const auto payload = withoutWeights(field->payload, *inner, file, depth + 1);
      if (!payload) return std::nullopt;
      slim += fieldHeader(static_cast<int>(field->number), payload->size());
      slim += *payload;
    } else {
      slim += field->whole;
    }
  }
  return slim;
}

const std::string* externalEntry(const TensorProto& proto, std::string_view key) {
  for (const auto& entry : proto.external_data())
    if (entry.key() == key) return &entry.value();
  return nullptr;
}

std::optional<uint64_t> externalNumber(const TensorProto& proto, std::string_view key,
                                       uint64_t otherwise) {
  const std::string* text = externalEntry(proto, key);
  if (!text) return otherwise;
  uint64_t number = 0;
  const char* end = text->data() + text->size();
  const auto parsed = std::from_chars(text->data(), end, number);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(number) : std::nullopt;
}

/// The low `bits` of each entry, packed.
template <class List>
std::string packed(const List& list, int bits) {
  std::string bytes((static_cast<size_t>(list.size()) * bits + 7) / 8, '\0');
  size_t position = 0;
  for (const auto entry : list) {
    if (bits % 8 == 0) {
      std::memcpy(&bytes[position / 8], &entry, bits / 8);
    } else {
      for (int bit = 0; bit < bits; ++bit) {
        const auto set = static_cast<uint64_t>(entry) >> bit & 1;
        char& byte = bytes[(position + bit) / 8];
        byte = static_cast<char>(byte | set << (position + bit) % 8);
      }
    }
    position += bits;
  }
  return bytes;
}

/// The elements that a tensor keeps in its typed list, as raw data.
std::string listedBytes(const TensorProto& proto, DType dtype) {
  using enum DType;
  const int bits = bitsOf(dtype);
  if (dtype == F32 || dtype == Complex64) return packed(proto.float_data(), 32);
  if (dtype == F64 || dtype == Complex128) return packed(proto.double_data(), 64);
  if (dtype == I64) return packed(proto.int64_data(), 64);
  if (dtype == U32 || dtype == U64) return packed(proto.uint64_data(), bits);
  // Elements that divide a byte are listed a byte at a time.
  return packed(proto.int32_data(), 8 % bits == 0 ? 8 : bits);
}

/// C++ knows only 0 and 1 as bools, and a file may hold any byte.
Tensor withCanonicalBools(const Tensor& tensor) {
  const auto isCanonical = [](char byte) { return byte == 0 || byte == 1; };
  if (std::ranges::all_of(tensor.bytes(), isCanonical)) return tensor;
  Tensor canonical = Tensor::uninitialized(DType::Bool, tensor.dims());
  std::ranges::transform(tensor.bytes(), canonical.mutableBytes(),
                         [](char byte) { return static_cast<char>(byte != 0); });
  return canonical;
}

void collectLocations(std::string_view bytes, Message message, int depth,
                      std::set<std::string>& locations) {
  while (const auto field = takePartialField(bytes)) {
    if (const auto inner = messageIn(message, field->number); inner && depth < kDeepestMessage)
      collectLocations(field->payload, *inner, depth + 1, locations);
    if (message != Message::Tensor || field->number != TensorProto::kExternalDataFieldNumber)
      continue;
    onnx::StringStringEntryProto entry;
    if (entry.ParseFromString(std::string(field->payload)) && entry.key() == "location")
      locations.insert(entry.value());
  }
}

/// A model that was saved on Windows may have backslashes.
fs::path withSlashes(std::string location) {
  std::ranges::replace(location, '\\', '/');
  return fs::path(location).lexically_normal();
}

bool climbsOut(const fs::path& relative) {
  const bool hasDrive = relative.native().find(":/") == 1;
  return relative.is_absolute() || hasDrive || *relative.begin() == "..";
}

}  // namespace

ModelFile::ModelFile(const SharedBytes& file, FileTree* tree, const std::string& path)
    : file_(file), tree_(tree), path_(path) {
  const auto slim = withoutWeights(file.view, Message::Model, file.view, 0);
  if (slim && slim->size() > std::numeric_limits<int>::max())
    reject(Reason::Limit, {}, "the model takes more than 2 GB even without its raw data");
  if (!slim || !model_.ParseFromString(*slim))
    reject(refuse(Reason::MalformedModel, {}, "this ONNX model is cut short or damaged")
               .note("subgraphs that are nested more than about 30 deep cannot be read either"));
  if (!model_.has_graph()) malformed("this ONNX model has no graph; it may be cut short");
}

SharedBytes ModelFile::externalFile(const std::string& location, const Location& where) {
  if (const auto known = externalFiles_.find(location); known != externalFiles_.end())
    return known->second;
  if (!tree_) reject(Reason::Io, where, "external data can only be read for a model in a file");
  if (location.empty() || location.find('\0') != std::string::npos)
    malformedAt(where, "its external data has no valid location");
  if (climbsOut(withSlashes(location)))
    malformedAt(where, "its external data, '{}', lies outside the model's folder", location);

  const fs::path folder = fs::path(path_).parent_path();
  const fs::path literal = fs::path(location).lexically_normal();
  const bool isLiteral = !climbsOut(literal) && tree_->hasPart(folder / literal);
  const Result<SharedBytes> file =
      tree_->readPart(folder / (isLiteral ? literal : withSlashes(location)), path_);
  if (file) return externalFiles_[location] = *file;
  Refusal refusal = file.error();
  refusal.node = where;
  refusal.message = fmt::format("its external data, '{}': {}", location, refusal.message);
  reject(refusal);
}

SharedBytes ModelFile::bytesOf(const TensorProto& proto, size_t size, const Location& where) {
  const bool isExternal = proto.data_location() == TensorProto::EXTERNAL;
  if (!isExternal && !externalEntry(proto, kOwnOffset)) {
    const DType dtype = onnx_format::dtypeFromOnnx(proto.data_type());
    return SharedBytes::fromString(proto.raw_data().empty() ? listedBytes(proto, dtype)
                                                            : proto.raw_data());
  }
  SharedBytes bytes = file_;
  if (isExternal) {
    const std::string* location = externalEntry(proto, "location");
    bytes = externalFile(location ? *location : "", where);
  }
  const auto offset = externalNumber(proto, isExternal ? "offset" : kOwnOffset, 0);
  auto length = externalNumber(proto, isExternal ? "length" : kOwnLength, size);
  if (length == 0) length = size;  // As some exporters write for "not given".
  if (!offset || !length) malformedAt(where, "its data's offset or length is not a number");
  if (*offset > bytes.view.size() || *length > bytes.view.size() - *offset)
    malformedAt(where, "its {} bytes at offset {} lie past the end of a data file of {} bytes",
                *length, *offset, bytes.view.size());
  bytes.view = bytes.view.substr(*offset, *length);
  return bytes;
}

Tensor ModelFile::load(const TensorProto& proto, const Location& where) {
  const DType dtype = onnx_format::dtypeFromOnnx(proto.data_type());
  if (dtype == DType::Unknown) malformedAt(where, "{} is not an element type", proto.data_type());
  Ints dims(proto.dims().begin(), proto.dims().end());
  const auto count = checkedElementCount(dims);
  if (!count) malformedAt(where, "a size is negative or far too large");

  if (dtype == DType::String) {
    if (proto.string_data_size() != *count)
      malformedAt(where, "it holds {} strings, but its shape needs {}", proto.string_data_size(),
                  *count);
    return Tensor::ofStrings(dims, {proto.string_data().begin(), proto.string_data().end()});
  }
  const size_t size = byteSizeOf(dtype, *count);
  const SharedBytes bytes = bytesOf(proto, size, where);
  if (bytes.view.size() != size)
    malformedAt(where, "it holds {} bytes, but its shape needs {}", bytes.view.size(), size);
  const Tensor tensor = Tensor::view(dtype, std::move(dims), bytes.view, bytes.owner);
  return dtype == DType::Bool ? withCanonicalBools(tensor) : tensor;
}

Tensor ModelFile::load(const onnx::SparseTensorProto& proto, const Location& where) {
  const Ints dims(proto.dims().begin(), proto.dims().end());
  const auto count = checkedElementCount(dims);
  if (!count) malformedAt(where, "a size is negative or far too large");
  if (*count > kLargestSparseTensor)
    reject(Reason::Limit, where, "a sparse tensor may stand for at most {} elements",
           kLargestSparseTensor);
  const Tensor values = load(proto.values(), where);
  const int width = bitsOf(values.dtype()) / 8;
  if (width == 0)
    reject(Reason::UnsupportedFeature, where, "a sparse tensor of {} cannot be read",
           nameOf(values.dtype()));
  Tensor dense = Tensor::zeros(values.dtype(), dims);
  if (values.size() == 0) return dense;

  // Each value has one flat index, or one index for each axis.
  const Tensor indices = load(proto.indices(), where);
  const Ints limits = indices.rank() == 1 ? Ints{*count} : dims;
  if (!isInteger(indices.dtype()) || indices.size() != values.size() * std::ssize(limits))
    malformedAt(where, "its sparse indices do not fit its values");
  for (int64_t i = 0, next = 0; i < values.size(); ++i) {
    int64_t flat = 0;
    for (const int64_t limit : limits) {
      const int64_t index = indices.intAt(next++);
      if (index < 0 || index >= limit) malformedAt(where, "sparse index {} is out of range", index);
      flat = flat * limit + index;
    }
    std::memcpy(dense.mutableBytes() + flat * width, values.bytes().data() + i * width, width);
  }
  return dense;
}

std::string ModelFile::selfContained(onnx::AttributeProto attribute, const Location& where) {
  // An attribute has one value, and these kinds are not passed through.
  attribute.clear_t();
  attribute.clear_g();
  attribute.clear_graphs();
  std::vector<TensorProto*> tensors;
  const auto addSparse = [&](onnx::SparseTensorProto& sparse) {
    if (sparse.has_values()) tensors.push_back(sparse.mutable_values());
    if (sparse.has_indices()) tensors.push_back(sparse.mutable_indices());
  };
  for (TensorProto& tensor : *attribute.mutable_tensors()) tensors.push_back(&tensor);
  if (attribute.has_sparse_tensor()) addSparse(*attribute.mutable_sparse_tensor());
  std::ranges::for_each(*attribute.mutable_sparse_tensors(), addSparse);

  for (TensorProto* proto : tensors) {
    if (proto->data_location() != TensorProto::EXTERNAL && proto->external_data().empty()) continue;
    const Tensor tensor = load(*proto, where);
    proto->clear_data_location();
    proto->clear_external_data();
    if (tensor.dtype() != DType::String) proto->set_raw_data(std::string(tensor.bytes()));
  }
  return attribute.SerializeAsString();
}

}  // namespace onnx_reader

std::vector<std::string> externalDataOfOnnx(std::string_view bytes, const std::string& path) {
  using namespace onnx_reader;
  std::set<std::string> locations;
  collectLocations(bytes, Message::Model, 0, locations);
  const fs::path folder = fs::path(path).parent_path();
  // Each file that this reader, or a runtime, could take a location to mean.
  std::set<std::string> paths;
  for (const std::string& location : locations) {
    for (const fs::path& spelling : {fs::path(location), fs::path(withSlashes(location))}) {
      paths.insert(folder / spelling);
      paths.insert(folder / spelling.lexically_normal());
    }
  }
  return {paths.begin(), paths.end()};
}
}  // namespace cellfuse
