#include <algorithm>

#include "ir/walk.h"
#include "targets/lower/expansions.h"

namespace cellfuse::lowering {
namespace {

constexpr auto kHalf = static_cast<int64_t>(DType::F16);
constexpr auto kSingle = static_cast<int64_t>(DType::F32);

bool isHalf(const Value* value) { return value->type().isTensor() && value->dtype() == DType::F16; }

// A Cast to float16 and straight back is there to round.
bool isOnlyCast(const Value* value) {
  return std::ranges::all_of(value->uses(), [](const Use& use) { return use.user->is(Op::Cast); });
}

void widenConstants(Node& node) {
  for (int i = 0; i < node.operandCount(); ++i) {
    const Value* operand = node.operand(i);
    if (operand && operand->constant() && isHalf(operand))
      node.setOperand(i, node.graph().constant(operand->constant()->cast(DType::F32)));
  }
}

void widen(Node& node) {
  widenConstants(node);
  for (const auto& region : node.regions()) widenConstants(region->terminator());
  if (node.is(Op::Cast) && isOnlyCast(node.result())) return;
  Attributes& attrs = node.attrs();
  for (const char* name : {"to", "dtype", "output_dtype"})
    if (attrs.getInt(name) == kHalf) attrs.set(name, kSingle);
  if (const Tensor* value = attrs.getTensor("value"); value && value->dtype() == DType::F16)
    attrs.set("value", value->cast(DType::F32));
}

}  // namespace

void widenHalfPrecision(Graph& graph) {
  Region& body = graph.body();
  const Values before = body.results();
  walk(body, widen);
  for (Value* input : body.arguments()) {
    if (!isHalf(input) || isOnlyCast(input)) continue;
    Value* wide = Builder(*body.front()).cast(input, DType::F32);
    input->replaceAllUsesWith(wide);
    wide->producer()->setOperand(0, input);
  }
  // Types are not inferred again yet, so they still tell which outputs were float16.
  Values outputs = body.results();
  for (size_t i = 0; i < outputs.size(); ++i)
    if (isHalf(before[i])) outputs[i] = Builder(body).add(Op::Cast, {outputs[i]}, {{"to", kHalf}});
  body.setResults(outputs);
}

}  // namespace cellfuse::lowering
