#pragma once

#include <algorithm>

#include "ops/axes.h"
#include "ops/query.h"

// A view names an operator's operands and attributes, and knows their defaults: op::Gemm(node).c().
// Its site is a Node, whose operands are values, or a kernel's Call, whose operands are tensors.
// An absent operand is null.

namespace cellfuse {

inline const Tensor* tensorOf(const Value* value) { return value ? value->constant() : nullptr; }
inline const Tensor* tensorOf(const Tensor* tensor) { return tensor; }
inline Dim sizeAlong(const Value* value, int64_t axis) { return value->shape()[axis]; }
inline Dim sizeAlong(const Tensor* tensor, int64_t axis) { return Shape::of(tensor->dims())[axis]; }

/// The attribute "axis" as the operator states it, perhaps counted from the end.
template <class Site>
int64_t statedAxisOf(const Site& site) {
  return site.attrs().getInt("axis", axisNamingOf(site.op()).otherwise);
}

/// The same, counted from the front of the first operand's axes.
template <class Site>
std::optional<int> axisOf(const Site& site) {
  return site.operand(0) ? normalizeAxis(statedAxisOf(site), site.operand(0)->rank())
                         : std::nullopt;
}

namespace op {

/// The enumerator at the position of an attribute's text in `spellings`, the first by default.
/// The enumeration has one more, for any other text.
template <class Enum>
Enum choiceOf(const Attributes& attrs, std::string_view name,
              std::initializer_list<std::string_view> spellings) {
  const std::string text = attrs.getString(name, *spellings.begin());
  return static_cast<Enum>(std::ranges::find(spellings, text) - spellings.begin());
}

inline DType dtypeOf(const Attributes& attrs, std::string_view name, DType otherwise) {
  return static_cast<DType>(attrs.getInt(name, static_cast<int64_t>(otherwise)));
}

inline std::optional<float> floatOf(const Attributes& attrs, std::string_view name) {
  return attrs.has(name) ? std::optional(attrs.getFloat(name)) : std::nullopt;
}

}  // namespace op
}  // namespace cellfuse
