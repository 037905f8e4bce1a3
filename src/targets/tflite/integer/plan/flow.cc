#include "targets/tflite/integer/plan/flow.h"

#include <numeric>

namespace cellfuse::tflite_writer::integer {

Flow::Flow(const Program& program, Runtime runtime, size_t statePorts)
    : program(program), runtime(runtime) {
  for (const Subgraph& subgraph : program.subgraphs) {
    firstWires_.push_back(wireCount());
    for (const Slot& slot : subgraph.tensors) slots_.push_back(&slot);
    receivers.emplace_back(subgraph.outputs.size(), kNoWire);
  }
  shared_.resize(slots_.size());
  std::iota(shared_.begin(), shared_.end(), 0);
  addSubgraph(0);

  const Subgraph& main = program.subgraphs.front();
  const auto isFloat = [&](Id id) { return main.tensors[id].type.dtype == DType::F32; };
  for (size_t i = 0; i + statePorts < main.inputs.size(); ++i)
    if (isFloat(main.inputs[i])) inputs.push_back(wireOf(0, main.inputs[i]));
  for (const Id id : main.outputs)
    if (isFloat(id)) outputs.push_back(wireOf(0, id));
  for (size_t back = statePorts; back > 0; --back) {
    const Wire state = wireOf(0, main.inputs[main.inputs.size() - back]);
    const size_t output = main.outputs.size() - back;
    if (link(0, main.outputs[output], state)) stateInputs.push_back(receivers[0][output] = state);
  }
  for (const Wires* kept : {&variables, &stateInputs})
    states.insert(states.end(), kept->begin(), kept->end());
  sources_.resize(slots_.size());
  for (const Link& link : links) sources_[link.to].push_back(link.from);
}

bool Flow::link(int subgraph, Id id, Wire to) {
  if (program.subgraphs[subgraph].tensors[id].type.dtype != DType::F32) return false;
  if (wireOf(subgraph, id) != to) links.push_back({wireOf(subgraph, id), to});
  return true;
}

void Flow::addSubgraph(int index) {
  const Subgraph& subgraph = program.subgraphs[index];
  for (const Operator& op : subgraph.operators) {
    Step step{index, &op};
    classify(step, subgraph, runtime);
    const auto addFloat = [&](Wires& wires, Id id) {
      if (id != kAbsent && subgraph.tensors[id].type.dtype == DType::F32)
        wires.push_back(wireOf(index, id));
    };
    if (step.role == Role::Product || step.role == Role::Lstm) {
      addFloat(step.reads, op.inputs[ProductInputs(op).x]);
    } else if (step.role != Role::Table && step.role != Role::Control && step.role != Role::None) {
      for (const Id id : op.inputs) addFloat(step.reads, id);
    }
    if (step.role != Role::Control && step.role != Role::None)
      for (const Id id : op.outputs) addFloat(step.writes, id);
    if (step.role == Role::Move)
      for (const Wire to : step.writes)
        for (const Wire from : step.reads) links.push_back({from, to});
    steps.push_back(step);
    if (step.role == Role::Control) addControl(index, op);
  }
}

void Flow::addControl(int index, const Operator& op) {
  const auto callee = [&](std::string_view role) {
    return static_cast<int>(op.options.getInt(role));
  };
  // Passes the operands from `first` on, and gives the results.
  const auto run = [&](int inner, size_t first, bool givesResults) {
    const Subgraph& subgraph = program.subgraphs[inner];
    for (size_t i = 0; i < subgraph.inputs.size(); ++i)
      link(index, op.inputs[first + i], wireOf(inner, subgraph.inputs[i]));
    addSubgraph(inner);
    for (size_t i = 0; i < op.outputs.size() && givesResults; ++i)
      if (link(inner, subgraph.outputs[i], wireOf(index, op.outputs[i])))
        receivers[inner][i] = wireOf(index, op.outputs[i]);
  };
  switch (op.code) {
    case Builtin::WHILE:
      for (size_t i = 0; i < op.outputs.size(); ++i) {
        const Wire state = wireOf(index, op.outputs[i]);
        for (const int inner : {callee("cond"), callee("body")})
          share(inner, program.subgraphs[inner].inputs[i], state);
        if (slotOf(state).type.dtype == DType::F32) states.push_back(state);
      }
      run(callee("body"), 0, true);
      return addSubgraph(callee("cond"));
    case Builtin::IF:
      // Both branches get the same tensors.
      for (size_t i = 0; i + 1 < op.inputs.size(); ++i)
        share(callee("else"), program.subgraphs[callee("else")].inputs[i],
              wireOf(callee("then"), program.subgraphs[callee("then")].inputs[i]));
      run(callee("then"), 1, true);
      return run(callee("else"), 1, true);
    case Builtin::CALL_ONCE:
      return addSubgraph(callee("init"));
    case Builtin::VAR_HANDLE: {
      const Wire own = wireOf(index, op.outputs[0]);
      return share(index, op.outputs[0],
                   handles_.try_emplace(op.options.getString("shared_name"), own).first->second);
    }
    case Builtin::READ_VARIABLE: {
      // The handle stands for the variable, under the type of what is read from it.
      const Wire variable = wireOf(index, op.inputs[0]);
      slots_[variable] = &program.subgraphs[index].tensors[op.outputs[0]];
      if (slotOf(variable).type.dtype == DType::F32) variables.push_back(variable);
      return share(index, op.outputs[0], variable);
    }
    default:
      link(index, op.inputs[1], wireOf(index, op.inputs[0]));
  }
}

}  // namespace cellfuse::tflite_writer::integer
