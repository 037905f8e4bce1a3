#include "convert/optimize.h"

#include "loops/loops.h"
#include "passes/simplify.h"

namespace cellfuse {

Result<std::vector<Layer>> optimizeForOnnx(Graph& graph, const OptimizeOptions& options) {
  const auto reached = [&](std::string_view stage) {
    if (options.afterStage) options.afterStage(stage, graph);
  };
  simplify(graph);
  reached("simplified");
  while (raiseLoops(graph)) simplify(graph);
  reached("raised");
  lowerIrregularScans(graph);
  lowerLists(graph);
  return std::vector<Layer>{};
}

}  // namespace cellfuse
