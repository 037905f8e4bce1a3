#include "check/calls.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ops/interpreter.h"

namespace cellfuse::check {
namespace {

Result<Tensors> firstStatesOf(const Graph& graph, const Tensors& inputs) {
  const Values& ports = graph.body().arguments();
  std::map<std::string, int64_t> sizes;
  for (size_t i = 0; i < inputs.size(); ++i)
    for (int axis = 0; axis < std::min(inputs[i].rank(), ports[i]->rank()); ++axis)
      if (const auto symbol = ports[i]->shape()[axis].symbolName())
        sizes[*symbol] = inputs[i].dim(axis);
  Tensors states;
  for (size_t i = inputs.size(); i < ports.size(); ++i) {
    Ints dims;
    for (const Dim& size : ports[i]->shape().dims())
      dims.push_back(size.evaluate([&](const std::string& symbol) {
                           return sizes.try_emplace(symbol, 1).first->second;
                         })
                         .value_or(-1));
    const std::optional<Tensor>& saved = graph.inputs[i].defaultValue;
    if (!saved && (!isNumeric(ports[i]->dtype()) || !checkedElementCount(dims)))
      return refuse(Reason::CheckInconclusive, graph.inputs[i].name,
                    "the check makes no state of this type");
    states.push_back(saved ? *saved : Tensor::zeros(ports[i]->dtype(), dims));
  }
  return states;
}

Tensor joined(Tensors chunks, const Ints& lengths, const Place& place) {
  Ints whole = chunks.front().dims();
  for (size_t i = 0; i < chunks.size(); ++i) {
    Ints dims = chunks[i].dims();
    if (place.axis >= std::ssize(dims) || dims.size() != whole.size()) return chunks[i];
    if (i > 0) whole[place.axis] += dims[place.axis];
    // The steps may share their axis with others.
    const int64_t others = place.isMerged() ? dims[place.axis] / lengths[i] : 1;
    const Dim outer = place.outer.isConstant() ? place.outer : floorDiv(others, place.inner);
    if (!outer.isConstant() || outer.value() < 1 || dims[place.axis] % outer.value() != 0)
      return {};
    dims[place.axis] /= outer.value();
    dims.insert(dims.begin() + place.axis, outer.value());
    chunks[i] = chunks[i].reshaped(dims);
  }
  const Tensor list = Tensor::ofEntries(chunks);
  const Result<Tensors> all = evaluate(Op::ConcatFromSequence, {{"axis", place.axis + 1}}, {&list});
  return all ? all->front().reshaped(whole) : chunks.front();
}

}  // namespace

Result<Tensors> runCalls(Interpreter& interpreter, const Graph& graph,
                         const std::vector<Tensors>& calls, size_t ownOutputs) {
  CF_ASSIGN(Tensors states, firstStatesOf(graph, calls.front()));
  Tensors outputs;
  for (Tensors inputs : calls) {
    inputs.insert(inputs.end(), states.begin(), states.end());
    CF_ASSIGN(const Tensors results, interpreter.run(graph, inputs));
    const auto firstState = results.begin() + static_cast<int64_t>(ownOutputs);
    outputs.insert(outputs.end(), results.begin(), firstState);
    states.assign(firstState, results.end());
  }
  return outputs;
}

Result<Tensors> runInChunks(Interpreter& interpreter, const Graph& graph, const Tensors& inputs,
                            const StreamLayout& layout) {
  int64_t shortest = INT64_MAX;
  for (const auto& [input, axis] : layout.inputs)
    shortest = std::min(shortest, inputs[input].dim(axis));
  Ints cuts{0, 1, 3};
  std::erase_if(cuts, [&](int64_t cut) { return cut > 0 && cut >= shortest; });
  std::vector<Tensors> calls(cuts.size(), inputs);
  Ints lengths;
  for (int64_t i = 0; i < std::ssize(cuts); ++i) {
    const int64_t end = entryOf(cuts, i + 1, kFarIndex);
    lengths.push_back(std::max<int64_t>(std::min(end, shortest) - cuts[i], 1));
    for (const auto& [input, axis] : layout.inputs)
      calls[i][input] = compute(Op::Slice, {inputs[input], Tensor::ofInts({cuts[i]}),
                                            Tensor::ofInts({end}), Tensor::ofInts({axis})});
  }
  const size_t count = layout.outputs.size();
  CF_ASSIGN(const Tensors all, runCalls(interpreter, graph, calls, count));
  Tensors outputs;
  for (size_t i = 0; i < count; ++i) {
    Tensors chunks;
    for (size_t call = 0; call < calls.size(); ++call) chunks.push_back(all[call * count + i]);
    const std::optional<Place>& place = layout.outputs[i];
    outputs.push_back(place ? joined(chunks, lengths, *place) : chunks.back());
  }
  return outputs;
}

}  // namespace cellfuse::check
