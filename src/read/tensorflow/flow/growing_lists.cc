#include "read/tensorflow/flow/growing_lists.h"

namespace cellfuse::tf {
namespace {

bool isOne(const Edge& edge) {
  if (edge.from->op != "Const") return false;
  const std::optional<Tensor> value = edge.from->def.findTensorAttr("value");
  return value && value->rank() == 0 && value->splat() == 1.0;
}

// Each function holds its own copy of a constant.
bool isSame(const Edge& a, const Edge& b) {
  if (a == b || a.from->op != "Const" || b.from->op != "Const") return a == b;
  const std::optional<Tensor> first = a.from->def.findTensorAttr("value");
  const std::optional<Tensor> second = b.from->def.findTensorAttr("value");
  return first && second && *first == *second;
}

bool is(const Edge& edge, std::string_view op, const Edge& firstInput, size_t inputCount) {
  const Vertex& from = *edge.from;
  return from.op == op && from.inputs.size() == inputCount && isSame(from.inputs[0], firstInput);
}

bool makesRoom(const Vertex& choice, const Edge& index) {
  if (choice.role != Role::Choice || choice.caseCount != 0) return false;
  const Edge& test = choice.inputs[0];
  const Edge& list = choice.inputs[1];
  const Edge& resized = choice.inputs[2];
  if (!is(test, "GreaterEqual", index, 2) || !is(resized, "TensorListResize", list, 2))
    return false;
  const Edge& size = resized.from->inputs[1];
  return is(test.from->inputs[1], "TensorListLength", list, 1) &&
         (is(size, "AddV2", index, 2) || is(size, "Add", index, 2)) && isOne(size.from->inputs[1]);
}

}  // namespace

void joinResizesWithWrites(const Structure& structure) {
  for (Vertex* write : structure.order) {
    if (write->op != "TensorListSetItem" || write->inputs.size() != 3) continue;
    const Vertex& choice = *write->inputs[0].from;
    if (!makesRoom(choice, write->inputs[1])) continue;
    write->inputs[0] = choice.inputs[1];
    write->lengthensList = true;
  }
}

}  // namespace cellfuse::tf
