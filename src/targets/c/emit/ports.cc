// The model's inputs, outputs and kept states.

#include <algorithm>

#include "ir/kept_state.h"
#include "ir/size_names.h"
#include "support/limits.h"
#include "targets/c/emit/emitter.h"
#include "targets/c/names.h"

namespace cellfuse::c_writer {
namespace {

void requirePlainPort(const Value* value, const std::string& name) {
  const Type& type = value->type();
  if (!type.isTensor() || value->rank() < 0 || !isNumeric(type.dtype) || type.dtype == DType::BF16)
    throw Refused(
        refuse(Reason::UnsupportedFeature, name, "a C result has no port of type {}", type.str()));
}

class Ports {
 public:
  Ports(const Graph& graph, Program& program) : graph_(graph), program_(program), e_(program) {}

  void emit(const StreamLayout& layout) {
    for (size_t i = 0; i < ownPortCount(graph_.inputs); ++i) addInput(i);
    for (const auto& [input, axis] : layout.inputs) {
      const Dim steps = program_.inputs[input].sizes[axis];
      e_.requireEqual(floorDiv(steps, layout.chunk) * layout.chunk, steps);
    }
    const std::vector<KeptState> kept = keptStatesOf(graph_);
    Arrays states;
    for (const KeptState& state : kept) states.push_back(addState(state));
    e_.emit(graph_.body());
    for (size_t i = 0; i < ownPortCount(graph_.outputs); ++i) addOutput(i);
    Arrays next;
    for (const KeptState& state : kept) next.push_back(e_(state.after));
    e_.setLoc("next state");
    assignStates(e_, states, next);
  }

 private:
  // The sizes that users know by one name are one parameter.
  Dim sizeOf(const Dim& size, const std::string& input, int axis) {
    if (const Dim known = e_.translate(size); known.isKnown()) return known;
    const std::optional<std::string> name = publicNameOf(size);
    if (name && byName_.contains(*name)) return byName_.at(*name);
    const std::string wanted = name.value_or(fmt::format("{}_{}", input, axis));
    const Dim parameter = e_.sizes().addParameter(names_.add("n_", wanted),
                                                  fmt::format("axis {} of {}", axis, input));
    return name ? byName_[*name] = parameter : parameter;
  }

  void addInput(size_t index) {
    const Value* value = graph_.body().arguments()[index];
    const std::string& name = graph_.inputs[index].name;
    requirePlainPort(value, name);
    e_.setLoc(name);
    Dims sizes;
    for (int axis = 0; const Dim& size : value->shape().dims())
      e_.define(size, sizes.emplace_back(sizeOf(size, name, axis++)));
    const Array array =
        e_.addBuffer({Buffer::Role::Input, value->dtype(), names_.add("in_", name)}, sizes);
    program_.inputs.push_back({name, array.result().buffer, sizes});
    e_.bind(value, array);
  }

  Array addState(const KeptState& state) {
    Dims sizes;
    for (const Dim& size : state.before->shape().dims()) {
      if (!sizes.emplace_back(e_.translate(size)).isKnown())
        throw Refused(cannotKeep(state.keeper.name, "its sizes do not follow from the inputs'")
                          .advise("or give the inputs' sizes with --shape"));
      program_.steadyParameters.merge(e_.sizes().parametersOf(sizes.back()));
    }
    // The pipeline has made zeros the start of every state that one signature has to itself.
    if (state.saved) throw Refused(cannotKeep(state.keeper.name, "other signatures share it"));
    e_.markRecurrent();
    const Array array = e_.addBuffer({Buffer::Role::State, state.before->dtype()}, sizes);
    e_.bind(state.before, array);
    return array;
  }

  void addOutput(size_t index) {
    const Value* value = graph_.body().results()[index];
    const std::string& name = graph_.outputs[index].name;
    requirePlainPort(value, name);
    Array result = e_(value);
    e_.setLoc(value->producer() ? value->producer()->loc() : name);
    for (int axis = 0; axis < result.rank(); ++axis) {
      const Dim size = e_.sizes().expected(result.sizes()[axis]);
      if (const std::optional<Location> origin = e_.sizes().dynamicOriginOf(size)) {
        e_.setLoc(*origin);
        e_.refuseForSizes();
      }
      result = e_.withSize(result, axis, size);
    }
    const Array port = e_.addBuffer(
        {Buffer::Role::Output, value->dtype(), names_.add("out_", name)}, result.sizes());
    program_.outputs.push_back({name, port.result().buffer, result.sizes()});
    e_.store(port, result);
  }

  const Graph& graph_;
  Program& program_;
  Emitter e_;
  Names names_;
  std::map<std::string, Dim> byName_;
};

}  // namespace

Program emitGraph(const Graph& graph, const StreamLayout& layout) {
  Program program;
  Ports(graph, program).emit(layout);
  return program;
}

}  // namespace cellfuse::c_writer
