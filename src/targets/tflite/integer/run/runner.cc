#include "targets/tflite/integer/run/runner.h"

#include "ir/indexing.h"
#include "read/common/rejection.h"

namespace cellfuse::tflite_writer::integer {
namespace {

using enum tflite::BuiltinOperator;

Tensor realsOf(const Slot& constant) {
  const Tensor& data = constant.data.value();
  if (!constant.isQuantized()) return data;
  Tensor reals = data.cast(DType::F32);
  const bool hasOneScale = constant.scales.size() == 1;
  const int64_t run = hasOneScale ? data.size() : stridesOf(data.dims())[constant.scaledAxis];
  const auto zero = static_cast<float>(constant.zeroPoints.empty() ? 0 : constant.zeroPoints[0]);
  const std::span<float> all = reals.mutableData<float>();
  for (int64_t first = 0; first < data.size(); first += run) {
    const float scale = constant.scales[first / run % std::ssize(constant.scales)];
    for (float& x : all.subspan(first, run)) x = (x - zero) * scale;
  }
  return reals;
}

bool isControl(Builtin code) {
  return isAmong(code, {ASSIGN_VARIABLE, CALL_ONCE, IF, READ_VARIABLE, VAR_HANDLE, WHILE});
}

// Rounding their results again would only take time.
bool onlyCopies(Builtin code) {
  return isControl(code) || isAmong(code, {CONCATENATION, DYNAMIC_UPDATE_SLICE, GATHER, RESHAPE,
                                           SLICE, SPLIT, SPLIT_V, STRIDED_SLICE, TRANSPOSE});
}

double workOf(const Invocation& call, const Tensor& result) {
  constexpr double kPerMultiplication = 0.25;
  double each = onlyCopies(call.op.code) ? 0.5 : 8;
  if (isAmong(call.op.code, {CONV_2D, DEPTHWISE_CONV_2D, FULLY_CONNECTED, TRANSPOSE_CONV}))
    each += (call.op.code == FULLY_CONNECTED ? 1 : 4) * kPerMultiplication *
            static_cast<double>(call.input(1).size()) /
            static_cast<double>(std::max<int64_t>(result.dim(-1), 1));
  if (call.op.code == BATCH_MATMUL)
    each += kPerMultiplication * static_cast<double>(call.input(0).dim(-1));
  if (call.op.code == UNIDIRECTIONAL_SEQUENCE_LSTM)
    each += 100 + LstmInputs::kGates * kPerMultiplication *
                      static_cast<double>(call.input(0).dim(-1) + result.dim(-1));
  return each * static_cast<double>(result.size());
}

Tensors inputsOf(const Invocation& call, size_t first) {
  Tensors inputs;
  for (size_t i = first; i < call.op.inputs.size(); ++i) inputs.push_back(call.input(i));
  return inputs;
}

}  // namespace

Runner::Runner(const Program& program, Observer observer)
    : program_(program), observer_(std::move(observer)) {
  for (const Subgraph& subgraph : program.subgraphs) {
    Tensors& values = values_.emplace_back();
    for (const Slot& slot : subgraph.tensors)
      values.push_back(slot.data ? realsOf(slot) : Tensor());
  }
  reset();
}

void Runner::reset() {
  resources_.clear();
  for (size_t index = 0; index < values_.size(); ++index)
    for (size_t id = 0; id < values_[index].size(); ++id)
      if (const Slot& slot = program_.subgraphs[index].tensors[id]; slot.isVariable)
        values_[index][id] = Tensor::zeros(DType::F32, slot.type.shape.constant().value());
}

Result<Tensors> Runner::call(const Tensors& inputs, double mostWork) {
  mostWork_ = mostWork;
  const Subgraph& main = program_.subgraphs.front();
  Tensors given = inputs;
  for (size_t i = 0; i < given.size(); ++i) {
    const Slot& port = main.tensors[main.inputs[i]];
    if (port.isQuantized()) given[i] = gridOf(port).nearest(given[i]);
    work_ += static_cast<double>(given[i].size());
  }
  try {
    return runSubgraph(0, given);
  } catch (const Rejected& rejected) {
    return rejected.refusal;
  }
}

Tensors Runner::runSubgraph(int64_t index, const Tensors& inputs) {
  const Subgraph& subgraph = program_.subgraphs[index];
  Tensors& values = values_[index];
  const std::function<void(Id)> onWrite = [&](Id id) {
    if (observer_) observer_(static_cast<int>(index), id, values[id]);
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    values[subgraph.inputs[i]] = inputs[i];
    onWrite(subgraph.inputs[i]);
  }
  for (const Operator& op : subgraph.operators) {
    const Invocation call{op, subgraph, values, onWrite};
    Tensors results =
        at(op.loc, [&] { return isControl(op.code) ? runControl(call) : compute(call); });
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      const Slot& slot = subgraph.tensors[op.outputs[i]];
      const bool rounds =
          slot.isQuantized() && !onlyCopies(op.code) && op.options.getInt(kSkipsRounding) == 0;
      values[op.outputs[i]] = rounds ? gridOf(slot).nearest(results[i]) : std::move(results[i]);
      onWrite(op.outputs[i]);
    }
  }
  Tensors outputs;
  for (const Id id : subgraph.outputs) outputs.push_back(values[id]);
  return outputs;
}

Tensors Runner::runControl(const Invocation& call) {
  const Attributes& options = call.op.options;
  switch (call.op.code) {
    case IF:
      return runSubgraph(options.getInt(call.input(0).intAt(0) != 0 ? "then" : "else"),
                         inputsOf(call, 1));
    case WHILE: {
      Tensors states = inputsOf(call, 0);
      while (runSubgraph(options.getInt("cond"), states)[0].intAt(0) != 0) {
        if (work_ > mostWork_) reject(Reason::Limit, {}, "a loop does not come to an end");
        states = runSubgraph(options.getInt("body"), states);
      }
      return states;
    }
    case CALL_ONCE:
      return resources_.empty() ? runSubgraph(options.getInt("init"), {}) : Tensors();
    case VAR_HANDLE:
      return {Tensor::ofStrings({}, {options.getString("shared_name")})};
    case READ_VARIABLE:
      return {resources_.at(call.input(0).strings()[0])};
    default:
      resources_[call.input(0).strings()[0]] = call.input(1);
      return {};
  }
}

Tensors Runner::compute(const Invocation& call) {
  constexpr double kPerOperator = 500;
  constexpr double kPerReadOperator = 3000;
  const std::optional<Tensor> result = runDirectly(call);
  Tensors results = result ? Tensors{*result} : read_[&call.op].run(call);
  work_ += (result ? kPerOperator : kPerReadOperator) + workOf(call, results[0]);
  return results;
}

}  // namespace cellfuse::tflite_writer::integer
