#include "targets/lower/interface.h"

#include "ops/infer/infer.h"
#include "targets/lower/defaults.h"
#include "targets/lower/expansions.h"
#include "targets/lower/quantized_lstms.h"

namespace cellfuse::lowering {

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

}  // namespace cellfuse::lowering
