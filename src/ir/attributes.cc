#include "ir/attributes.h"

#include <algorithm>

namespace cellfuse {
namespace {

template <class T>
T valueOr(const Attribute* attribute, T otherwise) {
  const T* value = std::get_if<T>(attribute);
  return value ? *value : otherwise;
}

}  // namespace

Attributes::Attributes() = default;
Attributes::Attributes(const Attributes&) = default;
Attributes::Attributes(Attributes&&) noexcept = default;
Attributes& Attributes::operator=(const Attributes&) = default;
Attributes& Attributes::operator=(Attributes&&) noexcept = default;
Attributes::~Attributes() = default;

Attributes::Attributes(std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) set(entry.first, entry.second);
}

const Attribute* Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_)
    if (entry.first == name) return &entry.second;
  return nullptr;
}

void Attributes::set(std::string name, Attribute value) {
  erase(name);
  const auto position = std::ranges::lower_bound(entries_, name, {}, &Entry::first);
  entries_.emplace(position, std::move(name), std::move(value));
}

void Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
}

int64_t Attributes::getInt(std::string_view name, int64_t otherwise) const {
  return valueOr(find(name), otherwise);
}

float Attributes::getFloat(std::string_view name, float otherwise) const {
  return valueOr(find(name), otherwise);
}

std::string Attributes::getString(std::string_view name, std::string_view otherwise) const {
  return valueOr(find(name), std::string(otherwise));
}

Ints Attributes::getInts(std::string_view name) const { return valueOr(find(name), Ints()); }

Floats Attributes::getFloats(std::string_view name) const { return valueOr(find(name), Floats()); }

Strings Attributes::getStrings(std::string_view name) const {
  return valueOr(find(name), Strings());
}

const Tensor* Attributes::getTensor(std::string_view name) const {
  return std::get_if<Tensor>(find(name));
}

bool Attributes::operator==(const Attributes& other) const = default;

}  // namespace cellfuse
