#pragma once

#include <span>

#include "read/cntk/flow.h"
#include "read/cntk/network.h"

// What each primitive means. A lowering sees one function and knows nothing of cycles: inside one,
// it is given a single step, which has only the batch axis.

namespace cellfuse::cntk {

/// One function with its operands, which all have one element type.
struct Call {
  Builder& b;
  const Function& function;
  Flows operands;
  /// Whether this is one step of a recurrence.
  bool isStep = false;
  /// Whether the result is added to a recurrence's gates, and so is best left a matrix product.
  bool feedsGates = false;

  const Flow& operator[](size_t index) const { return operands.at(index); }
  Value* number(double value) const { return b.scalar(operands.front().value->dtype(), value); }

  // Attributes. One that is absent and has no `otherwise`, or is damaged, is refused.
  bool has(std::string_view key) const { return static_cast<bool>(function.attributes[key]); }
  bool flag(std::string_view key, bool otherwise = false) const;
  /// It fits 32 bits.
  int64_t integer(std::string_view key, std::optional<int64_t> otherwise = {}) const;
  double real(std::string_view key) const;
  std::string text(std::string_view key) const;
  Ints shape(std::string_view key, std::optional<Ints> otherwise = {}) const;
  /// Of a list, or of a lone value.
  Ints integers(std::string_view key, std::optional<Ints> otherwise = {}) const;
  std::vector<Axis> axes(std::string_view key) const;
  /// Like axes, but gives nothing instead of refusing.
  std::optional<std::vector<Axis>> findAxes(std::string_view key) const;
  /// A static axis in CNTK's order, fastest first, among `rank`. It may lie past them.
  int staticIndex(const Axis& axis, int rank) const;
  int staticIndex(std::string_view key, int rank) const;

  template <class... Args>
  [[noreturn]] void malformed(fmt::format_string<Args...> what, Args&&... args) const {
    reject(refusal(Reason::MalformedModel, fmt::format(what, std::forward<Args>(args)...)));
  }
  template <class... Args>
  [[noreturn]] void unsupported(fmt::format_string<Args...> what, Args&&... args) const {
    reject(refusal(Reason::UnsupportedFeature, fmt::format(what, std::forward<Args>(args)...)));
  }
  Refusal refusal(Reason reason, const std::string& what) const;
};

struct Lowering {
  static constexpr size_t kAny = SIZE_MAX;

  Primitive op;
  size_t fewestOperands;
  size_t mostOperands;
  Flows (*lower)(Call&);
};

using Lowerings = std::span<const Lowering>;

Lowerings elementwiseLowerings();
Lowerings matrixLowerings();
Lowerings reductionLowerings();
Lowerings rnnStackLowerings();
Lowerings sequenceLowerings();
Lowerings shapeLowerings();
Lowerings windowLowerings();

/// Null for a primitive that is not supported.
const Lowering* findLowering(Primitive op);

/// Checks the operands' count, gives them one type, lowers the function and checks its results.
Flows lower(Call call);

}  // namespace cellfuse::cntk
