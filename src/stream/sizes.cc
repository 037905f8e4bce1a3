#include "stream/sizes.h"

#include <algorithm>

#include "ir/size_names.h"
#include "ir/walk.h"

namespace cellfuse::stream {
namespace {

// Whether the size is one of its symbols whenever they are all equal, as a broadcast of them is.
bool isPlain(const Dim& size) {
  return std::ranges::all_of(Ints{1, 7, 1000003}, [&](int64_t number) {
    return size.evaluate([&](const std::string&) { return number; }) == number;
  });
}

}  // namespace

void SteadySizes::learnFrom(Value* value, int timeAxis) {
  for (int axis = 0; axis < value->rank() && value->type().isTensor(); ++axis) {
    const Dim size = value->shape()[axis];
    if (axis != timeAxis && size.isKnown() && !size.isConstant())
      sources_.try_emplace(size.str(), value, axis);
  }
}

bool SteadySizes::has(const Dim& size) const {
  if (size.isConstant() || sources_.contains(size.str())) return true;
  const std::set<std::string> parts = broadcastSymbolsOf(size);
  const auto isSteady = [&](const std::string& name) {
    return sources_.contains(Dim::symbol(name).str());
  };
  return !parts.empty() && std::ranges::all_of(parts, isSteady);
}

Value* SteadySizes::valueOf(Builder& b, const Dim& size) const {
  if (size.isConstant()) return b.intScalar(size.value());
  // A broadcast of sizes may be needed in front of the first tensor that has it.
  const auto source = sources_.find(size.str());
  if (source != sources_.end() &&
      (size.symbolName() || dominates(source->second.value, b.position())))
    return b.sizeOf(source->second.value, source->second.axis);
  Value* row = b.scalar(DType::F32, 0);
  for (const std::string& name : broadcastSymbolsOf(size))
    row = b.add(Op::Expand, {row, b.shapeFrom({valueOf(b, Dim::symbol(name))})});
  return b.sizeOf(row, 0);
}

Value* SteadySizes::vectorOf(Builder& b, const Dims& sizes) const {
  Values parts;
  for (const Dim& size : sizes) parts.push_back(valueOf(b, size));
  return parts.empty() ? b.ints({}) : b.shapeFrom(parts);
}

bool SteadySizes::isOfAnInput(const std::string& symbol) const {
  const auto found = sources_.find(Dim::symbol(symbol).str());
  return found != sources_.end() && found->second.value->isArgument();
}

Result<Type> SteadySizes::stateType(const Location& owner, const Type& state) const {
  if (!state.isTensor() || !isNumeric(state.dtype) || !state.shape.hasRank())
    return refuse(Reason::UnsupportedFeature, owner,
                  "its state is not a tensor of numbers with a fixed shape");
  Dims dims = state.shape.dims();
  int open = 0;
  for (Dim& size : dims) {
    if (size.isConstant()) continue;
    const Strings symbols = size.symbols();
    const auto ofAnInput = [&](const std::string& symbol) { return isOfAnInput(symbol); };
    if (++open > 1 || !isPlain(size) || !std::ranges::all_of(symbols, ofAnInput))
      return refuse(Reason::UnsupportedFeature, owner,
                    "the shape of its state depends on more than the batch size")
          .advise("fix the other sizes of the inputs with --shape");
    if (broadcastSymbolsOf(size).empty()) size = Dim::symbol(symbols.front());
  }
  return Type{state.dtype, dims};
}

}  // namespace cellfuse::stream
