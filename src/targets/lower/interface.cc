#include "targets/lower/interface.h"

#include <algorithm>

#include "ir/kept_state.h"
#include "ops/infer/infer.h"
#include "ops/infer/validate.h"
#include "targets/lower/cells.h"
#include "targets/lower/expansions.h"
#include "targets/lower/lower.h"
#include "targets/lower/quantized_lstms.h"

namespace cellfuse::lowering {
namespace {

// Those that `options` names must be fed, and the others become constants, with a warning.
void dropDefaults(Graph& graph, std::string_view format, const Options& options,
                  std::vector<Diagnostic>& warnings) {
  Strings names;
  for (int i = static_cast<int>(ownPortCount(graph.inputs)); i-- > 0;) {
    Port& port = graph.inputs[i];
    if (std::ranges::count(options.inputs, port.name) > 0 ||
        std::ranges::count(options.shapes, port.name, &ShapeOption::input) > 0)
      port.defaultValue.reset();
    if (!port.defaultValue) continue;
    names.push_back(port.name);
    graph.body().argument(i)->replaceAllUsesWith(graph.constant(*port.defaultValue));
    graph.body().eraseArgument(i);
    graph.inputs.erase(graph.inputs.begin() + i);
  }
  if (names.empty()) return;
  const std::string subject =
      names.size() == 1 ? "this one becomes a constant"
                        : fmt::format("this one and {} more become constants", names.size() - 1);
  warnings.push_back(
      warning(Reason::UnsupportedFeature, names.back(), "{} has no inputs with a default, so {}",
              format, subject)
          .advise("one that --inputs or --shape names stays an input, and must be fed"));
}

}  // namespace

std::vector<Pass> plainInterfacePasses(std::string_view format, const Options& options,
                                       std::vector<Diagnostic>& warnings) {
  using namespace targets;
  return {
      loweringPass("drop-defaults",
                   [&, format](Graph& graph) { dropDefaults(graph, format, options, warnings); }),
      refusingPass(
          "dequantize-lstms",
          [&](Graph& graph) { return QuantizedLstms().dequantize(graph, options, warnings); }),
      // Computing in float32 from the start lets such cells fuse.
      loweringPass("widen-half-precision", [](Graph& graph) {
        widenHalfPrecision(graph);
        inferGraph(graph);
      })};
}

std::vector<Pass> plainLegalizedPasses() {
  using namespace targets;
  return {{"inline-function-bodies", inlineFunctionBodies},
          loweringPass("scan-instead-of-holds", scanInsteadOfHolds),
          refusingPass("validate-branches",
                       [](Graph& graph) { return validate(graph, /*withBranches=*/true); })};
}

}  // namespace cellfuse::lowering
