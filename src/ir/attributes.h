#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ir/tensor.h"

namespace cellfuse {

using Floats = std::vector<float>;
using Strings = std::vector<std::string>;

/// An attribute that only its own file format understands, as that format serialises it.
struct OpaqueAttribute {
  std::string bytes;
  bool operator==(const OpaqueAttribute&) const = default;
};

/// Integers of any width and bool become int64_t; real numbers are written as floats (0.5F).
using Attribute =
    std::variant<int64_t, float, std::string, Ints, Floats, Strings, Tensor, OpaqueAttribute>;

/// A node's attributes, sorted by name. One that is missing or of another type reads as the
/// default.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes();
  Attributes(std::initializer_list<Entry> entries);
  // Out of line, because copying a variant inline would weigh on every translation unit.
  Attributes(const Attributes&);
  Attributes(Attributes&&) noexcept;
  Attributes& operator=(const Attributes&);
  Attributes& operator=(Attributes&&) noexcept;
  ~Attributes();

  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  void set(std::string name, Attribute value);
  void erase(std::string_view name);

  int64_t getInt(std::string_view name, int64_t otherwise = 0) const;
  float getFloat(std::string_view name, float otherwise = 0) const;
  std::string getString(std::string_view name, std::string_view otherwise = {}) const;
  Ints getInts(std::string_view name) const;
  Floats getFloats(std::string_view name) const;
  Strings getStrings(std::string_view name) const;
  const Tensor* getTensor(std::string_view name) const;

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  bool empty() const { return entries_.empty(); }
  bool operator==(const Attributes& other) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace cellfuse
