#include "read/cntk/reader.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "ir/size_names.h"
#include "ops/infer/infer.h"
#include "read/cntk/importer.h"
#include "read/cntk/interface.h"
#include "read/cntk/ops/lowering.h"
#include "read/common/inputs.h"

namespace cellfuse {
namespace cntk {
namespace {

/// Adds the graph's inputs. Those that share a dynamic axis share its symbol.
class InputMaker {
 public:
  InputMaker(const Network& network, Graph& graph) : graph_(graph) {
    for (const Variable& variable : network.variables)
      if (variable.kind == Variable::Kind::Parameter) usualType_ = variable.value.dtype();
  }

  Flow add(const std::string& name, const Declaration& declared, const ReadOptions& options) {
    // An unbound placeholder may leave all this open. CNTK's inputs are sequences by default.
    const std::vector<Axis> axes = declared.dynamicAxes.value_or(std::vector<Axis>(kSequence));
    const int dynamicRank = static_cast<int>(axes.size());
    if (dynamicRank > kSequence)
      reject(Reason::UnsupportedFeature, name, "the input has {} dynamic axes", dynamicRank);
    Shape own;
    if (declared.shape) {
      Dims dims;
      if (dynamicRank == kSequence) dims.push_back(timeOf(axes[axes[0].kind == Axis::Kind::Batch]));
      if (dynamicRank != kNoBatch) dims.push_back(Dim::symbol("batch"));
      for (const int64_t size : *declared.shape)
        dims.push_back(size == kOpenSize ? Dim() : Dim(size));
      own = dims;
    }
    const DType dtype = declared.dtype == DType::Unknown ? usualType_ : declared.dtype;
    const Shape shape = inputShape(options, name, {dtype, own});
    if (!shape.hasRank())
      reject(refuse(Reason::UnknownRank, name, "the file gives this input no shape")
                 .advise(fmt::format("give one, as in --shape {}=time,batch,40", name)));
    if (shape.rank() < dynamicRank || (own.hasRank() && shape.rank() != own.rank()))
      reject(Reason::Usage, name, "--shape gives {}, but the input is {}", shape.str(),
             own.hasRank() ? own.str() : "[time,batch,...]");

    // The sizes of the static axes decide how operators broadcast.
    Dims dims = shape.dims();
    for (Dim& size : dims | std::views::drop(dynamicRank)) size = unpinned(size);
    return {graph_.addInput(name, {dtype, dims}), dynamicRank};
  }

 private:
  Dim timeOf(const Axis& axis) {
    const size_t count = times_.size();
    return Dim::symbol(
        times_.emplace(axis.name, count == 0 ? "time" : fmt::format("time_{}", count))
            .first->second);
  }

  Graph& graph_;
  DType usualType_ = DType::F32;
  std::map<std::string, std::string> times_;
};

/// What the file says of a variable at which the graph is cut, or else what the rest makes of it.
Declaration declarationAtCut(Network& network, Variable* variable) {
  if (!variable->producer) return variable->declared;
  if (variable->declared.shape && variable->declared.dynamicAxes) return variable->declared;
  const Interface before = chooseInterface(network, {.outputs = {variable->uid}});
  Graph graph;
  InputMaker inputs(network, graph);
  FlowMap flows;
  try {
    for (const auto& [name, input] : before.inputs)
      flows[input] = inputs.add(name, input->declared, {});
    importVariables(graph, {variable}, flows);
  } catch (const Rejected&) {
    return variable->declared;
  }
  const Flow& flow = flows.at(variable);
  Declaration declared{flow.value->dtype(), Ints(),
                       std::vector<Axis>(flow.dynamicRank, {.name = variable->uid})};
  for (const Dim& size : flow.staticDims())
    declared.shape->push_back(size.isConstant() ? size.value() : kOpenSize);
  return declared;
}

}  // namespace
}  // namespace cntk

bool looksLikeCntk(std::string_view bytes) { return cntk::startsLikeContainer(bytes); }

Source readCntk(const SharedBytes& file, const ReadOptions& options) {
  using namespace cntk;
  const std::unique_ptr<Network> network = parseNetwork(file);
  const Interface interface = chooseInterface(*network, options);
  Source source{std::make_unique<Graph>(), "cntk", interface.warnings};
  Graph& graph = *source.graph;

  InputMaker inputs(*network, graph);
  FlowMap flows;
  for (const auto& [name, variable] : interface.inputs)
    flows[variable] = inputs.add(name, declarationAtCut(*network, variable), options);
  checkShapeNames(graph, options);
  inferGraph(graph);
  Variables outputs;
  for (const NamedVariable& output : interface.outputs) outputs.push_back(output.variable);
  importVariables(graph, outputs, flows);
  Builder b(graph.body());
  for (const auto& [name, variable] : interface.outputs)
    graph.addOutput(name, padded(b, flows.at(variable), 0));
  finishReading(graph, options);
  return source;
}

Strings supportedCntkPrimitives() {
  using cntk::Primitive;
  Strings names{nameOf(Primitive::Block), nameOf(Primitive::Combine)};
  for (int code = 0; code < static_cast<int>(Primitive::Other); ++code)
    if (const auto op = static_cast<Primitive>(code); findLowering(op)) names.push_back(nameOf(op));
  std::ranges::sort(names);
  return names;
}

}  // namespace cellfuse
