#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace cellfuse {

/// Element types, numbered as ONNX numbers them. Its narrower types (float8, int4, ...) have no
/// name here: they keep their number and pass through as bytes.
enum class DType : int32_t {
  Unknown = 0,
  F32 = 1,
  U8 = 2,
  I8 = 3,
  U16 = 4,
  I16 = 5,
  I32 = 6,
  I64 = 7,
  String = 8,
  Bool = 9,
  F16 = 10,
  F64 = 11,
  U32 = 12,
  U64 = 13,
  Complex64 = 14,
  Complex128 = 15,
  BF16 = 16,
};

bool isFloat(DType dtype);    ///< F16, BF16, F32 or F64.
bool isInteger(DType dtype);  ///< Signed or unsigned, 8 to 64 bits; not Bool.
/// Whether elements can be read and written as numbers: a float, an integer or Bool.
bool isNumeric(DType dtype);
/// The bits that one element takes; 0 for String and Unknown.
int bitsOf(DType dtype);
/// "f32", "i64", "bool", ...
std::string_view nameOf(DType dtype);
std::optional<DType> dtypeNamed(std::string_view name);

template <class T>
inline constexpr DType kDTypeOf = DType::Unknown;
// clang-format off
template <> inline constexpr DType kDTypeOf<float> = DType::F32;
template <> inline constexpr DType kDTypeOf<double> = DType::F64;
template <> inline constexpr DType kDTypeOf<bool> = DType::Bool;
template <> inline constexpr DType kDTypeOf<int8_t> = DType::I8;
template <> inline constexpr DType kDTypeOf<int16_t> = DType::I16;
template <> inline constexpr DType kDTypeOf<int32_t> = DType::I32;
template <> inline constexpr DType kDTypeOf<int64_t> = DType::I64;
template <> inline constexpr DType kDTypeOf<uint8_t> = DType::U8;
template <> inline constexpr DType kDTypeOf<uint16_t> = DType::U16;
template <> inline constexpr DType kDTypeOf<uint32_t> = DType::U32;
template <> inline constexpr DType kDTypeOf<uint64_t> = DType::U64;
// clang-format on

}  // namespace cellfuse
