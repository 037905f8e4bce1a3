#include "targets/tflite/integer/integer.h"

#include <fmt/ranges.h>

#include "formats/tflite/passthrough.h"
#include "ir/walk.h"
#include "rewrite/patch.h"
#include "targets/lower/cells.h"
#include "targets/tflite/integer/search.h"

namespace cellfuse::tflite_writer::integer {
namespace {

Strings signatureKeysOf(const Graph& graph) {
  Strings keys;
  for (const Port& port : graph.inputs) {
    const auto key =
        std::ranges::find(port.passthrough, tflite::kPortKey, &Metadata::value_type::first);
    keys.push_back(key == port.passthrough.end() ? port.name : key->second);
  }
  return keys;
}

std::unique_ptr<Graph> withLoopsFor(const Graph& graph, const std::set<std::string>& layers) {
  std::unique_ptr<Graph> copy = graph.clone();
  walk(copy->body(), [&](Node& node) {
    if (!node.is(Op::LstmCell) || !layers.contains(node.loc())) return;
    Patch patch(node);
    patch.replaceResults(node, lowering::expandCell(patch, Cell::of(node)));
    const Status applied = std::move(patch).apply();
    CF_ASSERT(applied);
  });
  return copy;
}

class Conversion {
 public:
  Conversion(const Request& request, const Feed& feed, Report& report)
      : request_(request), feed_(feed), report_(report) {}

  Result<Outcome> run(const Program& program, const std::vector<Layer>& layers) const {
    const Options& options = request_.options;
    const auto progress = [&](const std::string& activity) {
      if (options.onProgress) options.onProgress(activity, operatorCountOf(program));
    };
    return calibrate(program, request_.runtime, feed_,
                     {.bits = bits(), .hasIntegerPorts = options.integerIo}, layers, progress);
  }

  // The fused LSTM clips each product of a gate at 8 and c at 64, and has one scale for a matrix.
  // A layer that this ruins becomes a loop.
  void unfuseWhereBetter(Outcome& outcome) {
    const double tolerable = bits() == 8 ? 0.05 : 0.02;
    std::set<std::string> names;
    for (const IntegerLayer& layer : outcome.info.layers)
      if (outcome.fusedLayers.contains(layer.name) && layer.error > tolerable)
        names.insert(layer.name);
    std::vector<Layer> layers = report_.layers;
    bool hasAny = false;
    for (Layer& layer : layers) {
      const auto isNamed = [&](const CellInfo& cell) { return names.contains(cell.name); };
      if (layer.refusal || std::ranges::none_of(layer.cells, isNamed)) continue;
      for (const CellInfo& cell : layer.cells) names.insert(cell.name);
      layer.direction.clear();
      layer.refusal = refuse(Reason::Precision, layer.name,
                             "with the fused integer LSTM the model's error is {:.1f}%, more than "
                             "twice that with a loop",
                             100 * outcome.info.error)
                          .advise("--require-fused keeps the fused operator");
      hasAny = true;
    }
    if (!hasAny || request_.options.requireFused) return;
    const Result<Program> program = request_.emit(*withLoopsFor(request_.graph, names));
    Result<Outcome> other = program ? run(*program, layers) : program.error();
    if (!other || 2 * other->info.error >= outcome.info.error) return;
    outcome = *std::move(other);
    report_.layers = layers;
  }

  void warn(const Outcome& outcome) {
    constexpr double kLargeError = 0.1;
    const IntegerInfo& info = outcome.info;
    for (const IntegerLayer& layer : info.layers)
      if (!layer.whyFloat.empty())
        report_.warnings.push_back(warning(Reason::UnsupportedFeature, layer.name,
                                           "this layer computes {} in float: {}",
                                           fmt::join(layer.floatOperators, ", "), layer.whyFloat));
    const Subgraph& main = outcome.program.subgraphs.front();
    for (const Ids* ports : {&main.inputs, &main.outputs})
      for (const Id id : *ports)
        if (request_.options.integerIo && main.tensors[id].type.dtype == DType::F32)
          report_.warnings.push_back(
              warning(Reason::UnsupportedFeature, main.tensors[id].name,
                      "this port stays float, since it holds indices, counts or infinities"));
    if (info.error <= kLargeError) return;
    Warning large = warning(Reason::Calibration, info.worstLayer,
                            "the integer model is off by {:.0f}% on the samples, and this layer "
                            "loses most",
                            100 * info.error);
    if (bits() == 8) large.advise("--quantize int16 has finer activations");
    report_.warnings.push_back(large);
  }

  static int64_t operatorCountOf(const Program& program) {
    int64_t count = 0;
    for (const Subgraph& subgraph : program.subgraphs) count += std::ssize(subgraph.operators);
    return count;
  }

 private:
  int bits() const { return request_.options.quantize == Quantization::Int16 ? 16 : 8; }

  const Request& request_;
  const Feed& feed_;
  Report& report_;
};

// The report has the types that the graph has.
void retypePorts(const std::vector<IntegerPort>& ports, Report& report) {
  for (const IntegerPort& port : ports) {
    for (std::vector<TensorInfo>* tensors : {&report.inputs, &report.outputs})
      for (TensorInfo& tensor : *tensors)
        if (tensor.name == port.name) tensor.dtype = port.dtype;
    for (StateInfo& state : report.states)
      if (state.input == port.name) state.dtype = port.dtype;
  }
}

}  // namespace

std::vector<IntegerPort> integerPortsOf(const Program& program) {
  const Subgraph& main = program.subgraphs.front();
  std::vector<IntegerPort> ports;
  for (const Ids* ids : {&main.inputs, &main.outputs})
    for (const Id id : *ids)
      if (const Slot& slot = main.tensors[id]; slot.isQuantized())
        ports.push_back(
            {slot.name, std::string(nameOf(slot.type.dtype)), slot.scales[0], gridOf(slot).zero});
  return ports;
}

Status convertToIntegers(Program& program, const Request& request, Report& report) {
  CF_ASSIGN(const Feed feed, Feed::open(request.options.calibration, program,
                                        signatureKeysOf(request.graph), report));
  Conversion conversion(request, feed, report);
  CF_ASSIGN(Outcome outcome, conversion.run(program, report.layers));
  conversion.unfuseWhereBetter(outcome);
  conversion.warn(outcome);
  program = std::move(outcome.program);

  IntegerInfo& info = report.integer.emplace(std::move(outcome.info));
  const Subgraph& main = program.subgraphs.front();
  for (size_t i = 0; i < info.outputs.size(); ++i)
    info.outputs[i].name = main.tensors[main.outputs[i]].name;
  info.ports = integerPortsOf(program);
  retypePorts(info.ports, report);
  if (request.options.onProgress)
    request.options.onProgress("calibrated", Conversion::operatorCountOf(program));
  return ok();
}

}  // namespace cellfuse::tflite_writer::integer
