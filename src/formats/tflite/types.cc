#include "formats/tflite/types.h"

#include <utility>

namespace cellfuse::tflite {
namespace {

constexpr std::pair<TensorType, DType> kTypes[] = {
    {TensorType::FLOAT32, DType::F32},
    {TensorType::FLOAT16, DType::F16},
    {TensorType::FLOAT64, DType::F64},
    {TensorType::BFLOAT16, DType::BF16},
    {TensorType::INT8, DType::I8},
    {TensorType::INT16, DType::I16},
    {TensorType::INT32, DType::I32},
    {TensorType::INT64, DType::I64},
    {TensorType::UINT8, DType::U8},
    {TensorType::UINT16, DType::U16},
    {TensorType::UINT32, DType::U32},
    {TensorType::UINT64, DType::U64},
    {TensorType::BOOL, DType::Bool},
    {TensorType::STRING, DType::String},
    {TensorType::COMPLEX64, DType::Complex64},
    {TensorType::COMPLEX128, DType::Complex128},
};

}  // namespace

DType dtypeOf(TensorType type) {
  for (const auto& [theirs, ours] : kTypes)
    if (theirs == type) return ours;
  return DType::Unknown;
}

std::optional<TensorType> tensorTypeOf(DType dtype) {
  for (const auto& [theirs, ours] : kTypes)
    if (ours == dtype) return theirs;
  return std::nullopt;
}

}  // namespace cellfuse::tflite
