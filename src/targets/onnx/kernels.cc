#include "targets/onnx/kernels.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <string_view>

#include "ops/views.h"

namespace cellfuse::onnx_writer {
namespace {

using onnx_format::Schema;

struct Kernel {
  Op op;
  int64_t firstOpset;
  int64_t lastOpset;
  /// Such as "T=f32,f64 T1=i64". A variable that is not listed may have any type.
  std::string_view types;
};

constexpr Kernel kKernels[] = {
#include "targets/onnx/kernels.inc"

};

bool takes(const Kernel& kernel, const std::string& variable, DType dtype) {
  if (dtype == DType::Complex64 || dtype == DType::Complex128) return false;
  // The table leaves out the narrow types, which only pass through from ONNX sources.
  if (!isNumeric(dtype) && dtype != DType::String) return true;
  const std::string all = fmt::format(" {} ", kernel.types);
  const size_t found = all.find(fmt::format(" {}=", variable));
  if (found == std::string::npos) return true;
  const size_t first = found + variable.size() + 2;
  const std::string list = fmt::format(",{},", all.substr(first, all.find(' ', first) - first));
  return list.find(fmt::format(",{},", nameOf(dtype))) != std::string::npos;
}

// What is registered, or defined by other operators, and still fails.
bool failsAnyway(const Node& node, int64_t opset, DType dtype) {
  using enum DType;
  switch (node.op()) {
    case Op::LSTM:
    case Op::GRU:
    case Op::HardSwish:
    case Op::Mish:
      return dtype == F64;
    case Op::ScatterElements:
    case Op::ScatterND:
      return (dtype == F16 || dtype == BF16) &&
             op::Scatter(node).combine() != op::Combine::Overwrite;
    case Op::Bernoulli:
      return opset >= 22;
    default:
      return false;
  }
}

bool isRegistered(Op op, int64_t opset, const Bindings& bindings) {
  const auto serves = [&](const Kernel& kernel) {
    return kernel.op == op && kernel.firstOpset <= opset && opset <= kernel.lastOpset &&
           std::ranges::all_of(bindings, [&](const auto& binding) {
             return takes(kernel, binding.first, binding.second);
           });
  };
  return std::ranges::any_of(kKernels, serves);
}

// The runtime itself puts casts to float32 around a node with float16 operands.
bool runsBetweenCasts(const Node& node, int64_t opset, Bindings bindings) {
  const auto isHalf = [](const Value* value) { return value && value->dtype() == DType::F16; };
  for (auto& [variable, dtype] : bindings)
    if (dtype == DType::F16) dtype = DType::F32;
  return std::ranges::any_of(node.operands(), isHalf) && isRegistered(node.op(), opset, bindings);
}

}  // namespace

int64_t newestRuntimeOpset() {
  constexpr int64_t kNewest = std::ranges::max(kKernels, {}, &Kernel::lastOpset).lastOpset;
  return kNewest;
}

Bindings bindingsOf(const Node& node, const Schema& schema) {
  Bindings bindings;
  const auto bind = [&](const Schema::Parameter* parameter, const Value* value) {
    if (parameter && value && value->type().isTensor() && value->dtype() != DType::Unknown &&
        !parameter->typeVariable.empty())
      bindings.try_emplace(parameter->typeVariable, value->dtype());
  };
  for (int i = 0; i < node.operandCount(); ++i) bind(schema.operand(i), node.operand(i));
  for (const Value* result : node.results()) {
    const Schema::Parameter* parameter = schema.result(result->index());
    if (parameter && (result->isUsed() || !parameter->optional)) bind(parameter, result);
  }
  return bindings;
}

bool hasKernel(const Node& node, int64_t opset, const Bindings& bindings) {
  // A model that needs a newer opset is for a newer runtime, of which nothing is known.
  if (opset > newestRuntimeOpset()) return true;
  const auto fails = [&](const auto& binding) { return failsAnyway(node, opset, binding.second); };
  return std::ranges::none_of(bindings, fails) &&
         (isRegistered(node.op(), opset, bindings) || runsBetweenCasts(node, opset, bindings));
}

Status checkKernel(const Node& node, int64_t opset) {
  const Schema* schema =
      isOnnx(node.op()) ? onnx_format::schemaOf(nameOf(node.op()), opset) : nullptr;
  if (!schema) return ok();
  const Bindings bindings = bindingsOf(node, *schema);
  if (hasKernel(node, opset, bindings)) return ok();
  if (!isRegistered(node.op(), opset, {}) || failsAnyway(node, opset, DType::Unknown))
    return refuse(Reason::Opset, node.loc(), "in opset {}, ONNX Runtime has no kernel for {}",
                  opset, node.opName());
  // Name only the types that are at fault, unless it is their combination.
  std::set<std::string_view> all;
  std::set<std::string_view> lacking;
  for (const auto& binding : bindings) {
    all.insert(nameOf(binding.second));
    if (!hasKernel(node, opset, {binding})) lacking.insert(nameOf(binding.second));
  }
  return refuse(Reason::Opset, node.loc(), "in opset {}, ONNX Runtime has no kernel for {} on {}",
                opset, node.opName(), fmt::join(lacking.empty() ? all : lacking, " and "));
}

}  // namespace cellfuse::onnx_writer
