#include "ir/dtype.h"

#include <array>

namespace cellfuse {
namespace {

struct Facts {
  std::string_view name;
  int bits;
};

// Indexed by the dtype's number.
constexpr std::array<Facts, 29> kFacts{{
    {"?", 0},          {"f32", 32},  {"u8", 8},     {"i8", 8},         {"u16", 16},
    {"i16", 16},       {"i32", 32},  {"i64", 64},   {"string", 0},     {"bool", 8},
    {"f16", 16},       {"f64", 64},  {"u32", 32},   {"u64", 64},       {"c64", 64},
    {"c128", 128},     {"bf16", 16}, {"f8e4m3", 8}, {"f8e4m3fnuz", 8}, {"f8e5m2", 8},
    {"f8e5m2fnuz", 8}, {"u4", 4},    {"i4", 4},     {"f4e2m1", 4},     {"f8e8m0", 8},
    {"u2", 2},         {"i2", 2},    {"f6e2m3", 6}, {"f6e3m2", 6},
}};

const Facts& factsOf(DType dtype) {
  const auto number = static_cast<size_t>(dtype);
  return kFacts[number < kFacts.size() ? number : 0];
}

}  // namespace

bool isFloat(DType dtype) {
  using enum DType;
  return dtype == F32 || dtype == F64 || dtype == F16 || dtype == BF16;
}

bool isInteger(DType dtype) {
  using enum DType;
  return (dtype >= U8 && dtype <= I64) || dtype == U32 || dtype == U64;
}

bool isNumeric(DType dtype) { return isFloat(dtype) || isInteger(dtype) || dtype == DType::Bool; }

int bitsOf(DType dtype) { return factsOf(dtype).bits; }

std::string_view nameOf(DType dtype) { return factsOf(dtype).name; }

std::optional<DType> dtypeNamed(std::string_view name) {
  for (size_t number = 0; number < kFacts.size(); ++number)
    if (kFacts[number].name == name) return static_cast<DType>(number);
  return std::nullopt;
}

}  // namespace cellfuse
