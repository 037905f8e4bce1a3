#pragma once

#include <functional>

#include "read/tflite/ops/lowering.h"
#include "read/tflite/variables.h"

namespace cellfuse::lite {

/// Lowers IF and WHILE. The variables that their subgraphs assign become results and loop states.
class ControlFlow {
 public:
  /// Lowers the call's subgraph number `callee` into `region`.
  using RunSubgraph =
      std::function<Values(const Call& call, int callee, Region& region, const Values& arguments)>;

  ControlFlow(const Model& model, Variables& variables, RunSubgraph runSubgraph)
      : model_(model), variables_(variables), runSubgraph_(std::move(runSubgraph)) {}

  Values runIf(Call& call);
  Values runWhile(Call& call);

 private:
  Values withVariables(Values tensors, const Variables& before);
  Values takeVariables(Values state, const Variables& before);

  const Model& model_;
  Variables& variables_;
  RunSubgraph runSubgraph_;
  std::map<const OperatorEntry*, std::map<size_t, Type>> carriedTypes_;
};

}  // namespace cellfuse::lite
