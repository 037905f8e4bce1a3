#include "read/keras/call.h"

#include <algorithm>

#include "read/keras/layers/table.h"

namespace cellfuse::keras {
namespace {

/// Models that call each other repeatedly can stand for a graph of exponential size.
constexpr int64_t kMostCalls = 200'000;

/// "float32", "mixed_float16", ...
std::string policyOf(const Config& config) {
  const Config& policy = config["dtype"];
  if (!policy.is(Config::Kind::Object)) return policy.text("float32");
  const Config& settings = policy["config"];
  return settings.has("mode") ? settings["mode"].text() + "_from_"
                              : settings["name"].text("float32");
}

}  // namespace

DType dtypeNamedInKeras(const std::string& name) {
  using enum DType;
  static constexpr std::pair<std::string_view, DType> kNames[] = {
      {"float32", F32}, {"float64", F64},   {"float16", F16}, {"bfloat16", BF16},
      {"int8", I8},     {"int16", I16},     {"int32", I32},   {"int64", I64},
      {"uint8", U8},    {"uint16", U16},    {"uint32", U32},  {"uint64", U64},
      {"bool", Bool},   {"string", String}, {"int", I64},     {"float", F32}};
  for (const auto& [known, dtype] : kNames)
    if (known == name) return dtype;
  unsupported("tensors of {} cannot be converted", name);
}

Argument Argument::of(const KerasTensors& tensors) {
  if (tensors.size() == 1) return {.tensor = tensors[0]};
  Argument list;
  for (const KerasTensor& tensor : tensors) list.items.push_back({.tensor = tensor});
  return list;
}

const Config& Argument::config() const {
  static const Config kNull;
  if (!flattened().empty()) unsupported("an argument is a tensor where it must be a constant");
  return plain ? *plain : kNull;
}

KerasTensors Argument::flattened() const {
  if (isTensor()) return {tensor};
  KerasTensors tensors;
  for (const Argument& item : items)
    for (const KerasTensor& inner : item.flattened()) tensors.push_back(inner);
  return tensors;
}

Call::Call(Builder& builder, Context& shared, const LayerSpec& called, const Arguments& given)
    : b(builder),
      context(shared),
      layer(called),
      config(called.config()),
      arguments(given),
      dtype_(!called.isOperation && policyOf(config) == "float64" ? DType::F64 : DType::F32) {
  if (!called.isOperation && policyOf(config).find("_from_") != std::string::npos)
    unsupported("the layer is quantised; convert the model from before quantisation");
}

bool Call::isHalf() const {
  if (layer.isOperation) return false;
  const std::string policy = policyOf(config);
  return policy == "float16" || policy == "mixed_float16";
}

void Call::requireInference() const {
  if (arguments.training)
    unsupported("{} is called with training=True; build the model without it", layer.className);
}

const Argument& Call::argument(size_t position,
                               std::initializer_list<std::string_view> names) const {
  static const Argument kAbsent;
  if (position < arguments.positional.size()) return arguments.positional[position];
  for (const Argument& keyword : arguments.keywords)
    if (std::ranges::find(names, keyword.key) != names.end()) return keyword;
  return kAbsent;
}

KerasTensors Call::uncastInputs() const {
  KerasTensors tensors = argument(0, {"inputs", "sequences", "x", "query"}).flattened();
  if (tensors.empty()) malformed("{} is called without a tensor", layer.className);
  return tensors;
}

KerasTensors Call::inputs() const {
  KerasTensors tensors = uncastInputs();
  for (KerasTensor& tensor : tensors)
    if (isFloat(tensor.value->dtype())) tensor.value = b.cast(tensor.value, dtype_);
  return tensors;
}

Value* Call::floats(int leastRank) const {
  Value* x = b.cast(input().value, dtype_);
  if (x->rank() < leastRank)
    malformed("{} needs at least {} axes, but gets {}", layer.className, leastRank,
              x->shape().str());
  return x;
}

Value* Call::floatsOfRank(int rank) const {
  Value* x = floats();
  if (x->rank() != rank)
    malformed("{} needs {} axes, but gets {}", layer.className, rank, x->shape().str());
  return x;
}

Value* Call::mask() const {
  const KerasTensors named = argument(kKeywordOnly, {"mask"}).flattened();
  return named.empty() ? input().mask : b.cast(named[0].value, DType::Bool);
}

Tensor Call::weight(size_t slot) const {
  if (slot >= layer.weights.size()) malformed("the file lacks a weight of this layer");
  if (!isFloat(layer.weights[slot].dtype()))
    unsupported("its weights are quantised; convert the model from before quantisation");
  return layer.weights[slot].cast(dtype_);
}

Tensor Call::weight(size_t slot, const Ints& dims) const {
  Tensor tensor = weight(slot);
  const auto fits = [](int64_t size, int64_t wanted) {
    return size > 0 && (wanted < 0 || size == wanted);
  };
  if (!std::ranges::equal(tensor.dims(), dims, fits)) {
    Dims wanted;
    for (const int64_t size : dims) wanted.push_back(size < 0 ? Dim() : Dim(size));
    malformed("weight {} has the shape {}, where the layer and its input call for {}", slot,
              Shape::of(tensor.dims()).str(), Shape(wanted).str());
  }
  return tensor;
}

KerasTensors applyLayer(Builder& b, Context& context, const LayerSpec& layer,
                        const Arguments& arguments, const Location& where) {
  if (++context.callCount > kMostCalls)
    throw Rejection(
        refuse(Reason::Limit, where, "the model calls more than {} layers", kMostCalls));
  const Location outer = b.loc();
  b.setLoc(where);
  KerasTensors results = at(where, [&] {
    if (layer.weightProblem) throw Rejection(*layer.weightProblem);
    CF_ASSERT(layer.kind);
    if (!layer.kind->lower) malformed("{} cannot be called by itself", layer.className);
    Call call(b, context, layer, arguments);
    KerasTensors lowered = layer.kind->lower(call);
    for (KerasTensor& result : lowered) {
      if (result.value->rank() < 0) malformed("the shapes of its inputs do not fit the layer");
      if (!layer.isModel()) result.isHalf = call.isHalf();
    }
    return lowered;
  });
  b.setLoc(outer);
  return results;
}

}  // namespace cellfuse::keras
