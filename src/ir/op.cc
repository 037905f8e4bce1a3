#include "ir/op.h"

#include <iterator>
#include <unordered_map>

namespace cellfuse {
namespace {

// In the order of the enumeration.
constexpr std::string_view kNames[] = {
#define CF_OP(name) #name,
#include "ir/onnx_ops.inc"
#undef CF_OP
    "Foreign",
    "yield",
    "cf.Flip",
    "cf.ChannelsLast",
    "cf.Lstm",
    "cf.Gru",
    "cf.Rnn",
    "cf.LengthMask",
    "cf.Hold",
    "cf.ListNew",
    "cf.ListFromTensor",
    "cf.ListGet",
    "cf.ListSet",
    "cf.ListStack",
    "cf.ListLength",
};
static_assert(std::size(kNames) == kOpCount);

}  // namespace

std::string_view nameOf(Op op) { return kNames[static_cast<size_t>(op)]; }

std::optional<Op> opNamed(std::string_view name) {
  static const auto kByName = [] {
    std::unordered_map<std::string_view, Op> ops;
    for (size_t i = 0; i < std::size(kNames); ++i) ops.emplace(kNames[i], static_cast<Op>(i));
    return ops;
  }();
  const auto found = kByName.find(name);
  return found == kByName.end() ? std::nullopt : std::optional(found->second);
}

bool isOnnx(Op op) { return op < Op::Foreign; }

bool isCell(Op op) { return op >= Op::LstmCell && op <= Op::RnnCell; }

}  // namespace cellfuse
