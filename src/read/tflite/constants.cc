#include <algorithm>
#include <cstring>

#include "ir/indexing.h"
#include "read/common/tensorflow/schema/node_def.h"
#include "read/tflite/model.h"

namespace cellfuse::lite {
namespace {

constexpr int64_t kLargestSparseTensor = int64_t{1} << 28;

[[noreturn]] void invalid(const TensorEntry& tensor, std::string_view what) {
  malformedAt(tensor.name(), "invalid constant: {}", what);
}

[[noreturn]] void unsupportedConstant(const TensorEntry& tensor, std::string_view what) {
  reject(Reason::UnsupportedFeature, tensor.name(), "a constant {} is not supported", what);
}

// Integers of fewer than 8 bits, from the low end of each byte.
Tensor unpacked(std::string_view bytes, Ints dims, int bits, bool isSigned) {
  Tensor tensor = Tensor::uninitialized(DType::I8, std::move(dims));
  int64_t position = 0;
  for (int8_t& element : tensor.mutableData<int8_t>()) {
    const int field = (static_cast<uint8_t>(bytes[position / 8]) >> position % 8) % (1 << bits);
    element = static_cast<int8_t>(isSigned && field >> (bits - 1) ? field - (1 << bits) : field);
    position += bits;
  }
  return tensor;
}

// The elements as the file lists them; those of a sparse tensor as a vector.
Tensor storedElements(const Model& model, const TensorEntry& tensor, bool isSigned) {
  const TensorType type = tensor.type();
  DType dtype = isSigned ? DType::I8 : tflite::dtypeOf(type);
  Ints dims = tensor.dims();
  if (tf::isComplex(dtype)) {
    dtype = tf::partTypeOf(dtype);
    dims.push_back(2);
  }
  const int bits = type == TensorType::INT2                                ? 2
                   : type == TensorType::INT4 || type == TensorType::UINT4 ? 4
                                                                           : bitsOf(dtype);
  if (bits == 0)
    unsupportedConstant(tensor, fmt::format("of type {}", tflite::EnumNameTensorType(type)));
  const int64_t available = std::ssize(tensor.data) * 8 / bits;
  if (tensor.table->sparsity()) dims = {available};
  const std::optional<int64_t> count = checkedElementCount(dims);
  if (!count || *count > available)
    invalid(tensor, fmt::format("{} bytes do not fill the shape {}", tensor.data.size(),
                                Shape::of(dims).str()));
  if (bits < 8) return unpacked(tensor.data, dims, bits, type != TensorType::UINT4);
  const std::string_view bytes = tensor.data.substr(0, byteSizeOf(dtype, *count));
  if (*count == 0) return Tensor::zeros(dtype, dims);
  if (dtype == DType::Bool) return Tensor::view(DType::U8, dims, bytes, {}).cast(dtype);
  return Tensor::view(dtype, dims, bytes, model.file.owner);
}

Ints sparseIndices(tflite::SparseIndexVector type, const void* table) {
  if (!table) return {};
  switch (type) {
    case tflite::SparseIndexVector::Int32Vector:
      return intsOf(static_cast<const tflite::Int32Vector*>(table)->values());
    case tflite::SparseIndexVector::Uint16Vector:
      return intsOf(static_cast<const tflite::Uint16Vector*>(table)->values());
    case tflite::SparseIndexVector::Uint8Vector:
      return intsOf(static_cast<const tflite::Uint8Vector*>(table)->values());
    default:
      return {};
  }
}

// Replaces each offset by those of its children along one more axis. Fails on a wrong index.
bool descend(Ints& offsets, const tflite::DimensionMetadata& level, int64_t size, int64_t stride) {
  Ints children;
  if (level.format() == tflite::DimensionType::DENSE) {
    if (level.dense_size() != size) return false;
    for (const int64_t offset : offsets)
      for (int64_t i = 0; i < size; ++i) children.push_back(offset + i * stride);
  } else {
    const Ints segments = sparseIndices(level.array_segments_type(), level.array_segments());
    const Ints indices = sparseIndices(level.array_indices_type(), level.array_indices());
    if (segments.size() <= offsets.size() || segments[0] != 0 ||
        !std::ranges::is_sorted(segments) || segments.back() > std::ssize(indices))
      return false;
    for (size_t parent = 0; parent < offsets.size(); ++parent) {
      if (segments[parent + 1] - segments[parent] > size) return false;
      for (int64_t i = segments[parent]; i < segments[parent + 1]; ++i) {
        if (indices[i] < 0 || indices[i] >= size) return false;
        children.push_back(offsets[parent] + indices[i] * stride);
      }
    }
  }
  offsets = std::move(children);
  return true;
}

// Some axes are parted into blocks, whose inner axes come after all others. Each axis, in the order
// of traversal, is dense or in compressed rows.
Tensor densified(const TensorEntry& tensor, const Tensor& stored) {
  const tflite::SparsityParameters& sparsity = *tensor.table->sparsity();
  const Ints dims = tensor.dims();
  const std::optional<int64_t> count = checkedElementCount(dims);
  if (!count || *count > kLargestSparseTensor)
    reject(Reason::Limit, tensor.name(), "a sparse constant has over {} elements",
           kLargestSparseTensor);
  constexpr std::string_view kMisfit = "its sparse indices do not fit its shape and data";
  const Ints order = intsOf(sparsity.traversal_order());
  const Ints blocked = intsOf(sparsity.block_map());
  const auto* levels = sparsity.dim_metadata();
  if (*count == 0 || blocked.size() > dims.size() || !levels || levels->size() != order.size() ||
      !std::ranges::is_permutation(order, countingFrom(0, std::ssize(dims) + std::ssize(blocked))))
    invalid(tensor, kMisfit);

  Ints sizes = dims;
  Ints strides = stridesOf(dims);
  for (const int64_t axis : blocked) {
    const int64_t block = levels->Get(inversePermutation(order)[sizes.size()])->dense_size();
    if (axis < 0 || axis >= std::ssize(dims) || block < 1 || sizes[axis] % block != 0)
      invalid(tensor, kMisfit);
    sizes.push_back(block);
    strides.push_back(strides[axis]);
    sizes[axis] /= block;
    strides[axis] *= block;
  }
  Ints offsets{0};
  for (size_t level = 0; level < order.size(); ++level)
    if (!descend(offsets, *levels->Get(level), sizes[order[level]], strides[order[level]]))
      invalid(tensor, kMisfit);
  if (std::ssize(offsets) > stored.size()) invalid(tensor, kMisfit);

  Tensor dense = Tensor::zeros(stored.dtype(), dims);
  const size_t width = byteSizeOf(stored.dtype(), 1);
  for (size_t i = 0; i < offsets.size(); ++i)
    std::memcpy(dense.mutableBytes() + offsets[i] * width, stored.bytes().data() + i * width,
                width);
  return dense;
}

// Each run of `run` elements has the next scale and zero point; the lists start over at their end.
Tensor scaled(const Tensor& stored, int64_t run, const std::vector<double>& scales,
              const std::vector<double>& zeroPoints) {
  Tensor real = Tensor::uninitialized(DType::F32, stored.dims());
  int64_t i = 0;
  for (float& element : real.mutableData<float>()) {
    const size_t group = i / run % scales.size();
    element = static_cast<float>(scales[group] * (stored.doubleAt(i++) - zeroPoints[group]));
  }
  return real;
}

Tensor scaledByBlock(const Model& model, const Subgraph& graph, const TensorEntry& tensor,
                     const Tensor& stored) {
  const auto* blocks = tensor.table->quantization()->details_as_BlockwiseQuantization();
  if (!blocks || !intsOf(blocks->block_shape()).empty())
    unsupportedConstant(tensor, "with this kind of quantisation");
  const int64_t run = blocks->block_size();
  if (run < 1 || stored.rank() == 0 || stored.dim(-1) % run != 0)
    invalid(tensor, "its blocks do not divide its rows");
  const auto listIn = [&](int index) {
    if (index < 0 || index >= std::ssize(graph.tensors))
      invalid(tensor, "the scales of its blocks are missing");
    const Tensor list = storedElements(model, graph.tensors[index], false);
    if (list.size() != stored.size() / run) invalid(tensor, "each block needs one scale");
    return list.toDoubles();
  };
  const std::vector<double> scales = listIn(blocks->scales());
  if (blocks->zero_points() < 0)
    return scaled(stored, run, scales, std::vector(scales.size(), 0.0));
  return scaled(stored, run, scales, listIn(blocks->zero_points()));
}

Tensor scaledByChannel(const TensorEntry& tensor, const Tensor& stored, bool isSymmetric) {
  const tflite::QuantizationParameters& parameters = *tensor.table->quantization();
  const std::vector<double> scales(parameters.scale()->begin(), parameters.scale()->end());
  std::vector<double> zeroPoints(scales.size());
  for (size_t i = 0; i < scales.size() && !isSymmetric; ++i)
    zeroPoints[i] = static_cast<double>(tensor.zeroPoint(i));
  if (scales.size() == 1) return scaled(stored, 1, scales, zeroPoints);
  // Some converters give a bias the axis of its filter.
  const int axis = stored.rank() == 1 ? 0 : parameters.quantized_dimension();
  if (axis < 0 || axis >= stored.rank() || stored.dim(axis) != std::ssize(scales))
    invalid(tensor, "its scales do not fit its shape");
  return scaled(stored, stridesOf(stored.dims())[axis], scales, zeroPoints);
}

}  // namespace

Tensor constantOf(const Model& model, const Subgraph& graph, const TensorEntry& tensor,
                  bool isSigned) {
  if (tensor.table->external_buffer() != 0) unsupportedConstant(tensor, "in another file");
  Tensor stored = storedElements(model, tensor, isSigned);
  if (tensor.table->sparsity()) stored = densified(tensor, stored);
  if (!tensor.isQuantized) return stored;
  if (tensor.table->quantization()->details_type() != tflite::QuantizationDetails::NONE)
    return scaledByBlock(model, graph, tensor, stored);
  return scaledByChannel(tensor, stored, isSigned);
}

}  // namespace cellfuse::lite
