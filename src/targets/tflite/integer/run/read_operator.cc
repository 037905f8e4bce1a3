#include "read/common/rejection.h"
#include "read/tflite/reader.h"
#include "targets/tflite/integer/run/runner.h"

namespace cellfuse::tflite_writer::integer {

void ReadOperator::read(const Invocation& call) {
  Program program;
  Subgraph& alone = program.subgraphs.emplace_back();
  Operator& op = alone.operators.emplace_back(call.op);
  for (Id& id : op.inputs) {
    if (id == kAbsent) continue;
    const Tensor& value = call.values[id];
    const bool isConstant = call.subgraph.tensors[id].data.has_value();
    id = alone.add(
        {.type = Type::of(value), .data = isConstant ? std::optional(value) : std::nullopt});
    if (!isConstant) alone.inputs.push_back(id);
  }
  for (Id& id : op.outputs) {
    const Slot& slot = call.subgraph.tensors[id];
    id = alone.add({Type(slot.isQuantized() ? DType::F32 : slot.type.dtype, slot.type.shape)});
  }
  alone.outputs = op.outputs;
  const Result<flatbuffers::DetachedBuffer> file = serialize(program);
  if (!file) reject(file.error());
  const SharedBytes bytes =
      SharedBytes::fromString({reinterpret_cast<const char*>(file->data()), file->size()});
  interpreter_ = Interpreter();
  graph_ = readTflite(bytes, {}).graph;
}

Tensors ReadOperator::run(const Invocation& call) {
  Tensors inputs;
  for (const Id id : call.op.inputs)
    if (id != kAbsent && !call.subgraph.tensors[id].data) inputs.push_back(call.values[id]);
  if (!graph_ || !std::ranges::equal(inputs, dims_, {}, &Tensor::dims)) {
    read(call);
    dims_.clear();
    for (const Tensor& input : inputs) dims_.push_back(input.dims());
  }
  Result<Tensors> results = interpreter_.run(*graph_, inputs);
  if (!results) reject(results.error().reason, call.op.loc, "{}", results.error().message);
  return *std::move(results);
}

}  // namespace cellfuse::tflite_writer::integer
