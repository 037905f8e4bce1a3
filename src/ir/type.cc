#include "ir/type.h"

#include <algorithm>

namespace cellfuse {

Dim Shape::operator[](int64_t axis) const {
  const std::optional<int> index = normalizeAxis(axis, rank());
  return index ? dims_[*index] : Dim();
}

std::optional<Ints> Shape::constant() const {
  if (!ranked_) return std::nullopt;
  Ints sizes;
  for (const Dim& dim : dims_) {
    if (!dim.isConstant()) return std::nullopt;
    sizes.push_back(dim.value());
  }
  return sizes;
}

Dim Shape::elementCount() const {
  Dim count = ranked_ ? Dim(1) : Dim();
  for (const Dim& dim : dims_) count = count * dim;
  return count;
}

bool Shape::sameAs(const Shape& other) const {
  return ranked_ && other.ranked_ && std::ranges::equal(dims_, other.dims_, &Dim::sameAs);
}

std::string Shape::str() const {
  if (!ranked_) return "[*]";
  std::string text;
  for (const Dim& dim : dims_) text += (text.empty() ? "" : ",") + dim.str();
  return "[" + text + "]";
}

std::optional<int> normalizeAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) return std::nullopt;
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::string Type::str() const {
  std::string tensor = std::string(nameOf(dtype)) + shape.str();
  switch (kind) {
    case Kind::Tensor:
      return tensor;
    case Kind::Sequence:
      return "seq<" + tensor + ">";
    case Kind::OptionalTensor:
      return "opt<" + tensor + ">";
    case Kind::OptionalSequence:
      return "opt<seq<" + tensor + ">>";
    case Kind::Opaque:
      break;
  }
  return "opaque";
}

}  // namespace cellfuse
