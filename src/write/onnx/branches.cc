#include "write/onnx/branches.h"

#include "shapes/validate.h"

namespace cellfuse::onnx_writer {

Status checkBranches(const Graph& graph) {
  const Status status = validate(graph, /*withBranches=*/true);
  if (status || status.error().reason == Reason::MalformedModel) return status;
  Refusal refusal = status.error();
  refusal.notes = {"it lies in a branch, and every branch is checked, also one that is not taken",
                   "give a --shape with which both branches can run, or leave the sizes open"};
  return refusal;
}

}  // namespace cellfuse::onnx_writer
