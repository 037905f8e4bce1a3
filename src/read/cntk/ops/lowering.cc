#include "read/cntk/ops/lowering.h"

#include <algorithm>

#include "ir/indexing.h"

namespace cellfuse::cntk {
namespace {

std::optional<int64_t> smallInteger(const Entry& entry) {
  const std::optional<int64_t> value = entry.integer();
  return value && *value >= -kFarIndex && *value <= kFarIndex ? value : std::nullopt;
}

template <class T, class Read>
std::optional<std::vector<T>> each(const Entry& entry, Read read) {
  std::vector<T> values;
  for (const Entry& element : entry.list().value_or(std::vector{entry})) {
    const std::optional<T> value = read(element);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

template <class T>
T attribute(const Call& call, std::string_view key, std::optional<T> found,
            std::optional<T> otherwise) {
  if (found) return std::move(*found);
  if (otherwise && !call.has(key)) return std::move(*otherwise);
  call.malformed("the attribute '{}' is missing or damaged", key);
}

/// Constants take the type of the data that they meet.
DType commonType(const Flows& operands) {
  const auto data =
      std::ranges::find_if(operands, [](const Flow& x) { return !x.value->constant(); });
  if (data != operands.end()) return data->value->dtype();
  for (const Flow& x : operands)
    if (x.value->dtype() != DType::F32) return x.value->dtype();
  return DType::F32;
}

}  // namespace

Refusal Call::refusal(Reason reason, const std::string& what) const {
  return refuse(reason, function.location(), "{}: {}", function.opName, what);
}

bool Call::flag(std::string_view key, bool otherwise) const {
  return function.attributes[key].integer().value_or(otherwise) != 0;
}

int64_t Call::integer(std::string_view key, std::optional<int64_t> otherwise) const {
  return attribute(*this, key, smallInteger(function.attributes[key]), otherwise);
}

double Call::real(std::string_view key) const {
  return attribute(*this, key, function.attributes[key].real(), {});
}

std::string Call::text(std::string_view key) const {
  return attribute(*this, key, function.attributes[key].text(), {});
}

Ints Call::shape(std::string_view key, std::optional<Ints> otherwise) const {
  return attribute(*this, key, function.attributes[key].shape(), std::move(otherwise));
}

Ints Call::integers(std::string_view key, std::optional<Ints> otherwise) const {
  return attribute(*this, key, each<int64_t>(function.attributes[key], smallInteger),
                   std::move(otherwise));
}

std::vector<Axis> Call::axes(std::string_view key) const {
  return attribute(*this, key, findAxes(key), {});
}

std::optional<std::vector<Axis>> Call::findAxes(std::string_view key) const {
  return each<Axis>(function.attributes[key], [](const Entry& entry) { return entry.axis(); });
}

int Call::staticIndex(const Axis& axis, int rank) const {
  constexpr int kMostAxes = 32;
  if (axis.kind == Axis::Kind::PastLastStatic) return rank;
  if (axis.kind != Axis::Kind::Static) malformed("the axis {} is not static", axis.name);
  const int64_t index = axis.index < 0 ? axis.index + rank : axis.index;
  if (index < 0 || index >= kMostAxes) malformed("there is no axis {}", axis.index);
  return static_cast<int>(index);
}

int Call::staticIndex(std::string_view key, int rank) const {
  return staticIndex(attribute(*this, key, function.attributes[key].axis(), {}), rank);
}

const Lowering* findLowering(Primitive op) {
  for (const Lowerings table :
       {elementwiseLowerings(), matrixLowerings(), reductionLowerings(), rnnStackLowerings(),
        sequenceLowerings(), shapeLowerings(), windowLowerings()})
    if (const auto found = std::ranges::find(table, op, &Lowering::op); found != table.end())
      return &*found;
  return nullptr;
}

Flows lower(Call call) {
  const Lowering* lowering = findLowering(call.function.op);
  CF_ASSERT(lowering);
  const size_t count = call.operands.size();
  if (count < lowering->fewestOperands || count > lowering->mostOperands)
    call.malformed("it cannot take {} operands", count);
  call.b.setLoc(call.function.location());
  const DType dtype = commonType(call.operands);
  for (Flow& x : call.operands) x.value = call.b.cast(x.value, dtype);
  Flows results = lowering->lower(call);
  CF_ASSERT(results.size() >= call.function.results.size());
  for (const Flow& result : results)
    if (result.staticRank() < 0) call.malformed("its operands' shapes do not fit");
  return results;
}

}  // namespace cellfuse::cntk
