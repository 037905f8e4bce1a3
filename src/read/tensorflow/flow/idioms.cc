#include "read/tensorflow/flow/idioms.h"

#include <algorithm>
#include <unordered_set>

namespace cellfuse::tf {
namespace {

struct Seeded {
  std::string_view op;
  std::string_view unseededOp;
  // The inputs that hold the seed, or else a key, a counter and the algorithm.
  int first;
  int count;
};

constexpr Seeded kSeeded[] = {
    {"StatelessMultinomial", "Multinomial", 2, 1},
    {"StatelessRandomNormal", "RandomStandardNormal", 1, 1},
    {"StatelessRandomNormalV2", "RandomStandardNormal", 1, 3},
    {"StatelessRandomUniform", "RandomUniform", 1, 1},
    {"StatelessRandomUniformInt", "RandomUniformInt", 1, 1},
    {"StatelessRandomUniformIntV2", "RandomUniformInt", 1, 3},
    {"StatelessRandomUniformV2", "RandomUniform", 1, 3},
    {"StatelessTruncatedNormal", "TruncatedNormal", 1, 1},
    {"StatelessTruncatedNormalV2", "TruncatedNormal", 1, 3},
};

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

void dropChangingSeeds(const Structure& structure, const Vertices& writtenVariables) {
  std::unordered_set<const Vertex*> changing(writtenVariables.begin(), writtenVariables.end());
  const auto changes = [&](const Edge& edge) { return changing.contains(edge.from); };
  for (Vertex* vertex : structure.order) {
    Edges& inputs = vertex->inputs;
    if (vertex->op.starts_with("Random") || std::ranges::any_of(inputs, changes))
      changing.insert(vertex);
    const Seeded* row = std::ranges::find(kSeeded, std::string_view(vertex->op), &Seeded::op);
    if (row == std::end(kSeeded) || std::ssize(inputs) < row->first + row->count) continue;
    const auto seed = inputs.begin() + row->first;
    if (std::none_of(seed, seed + row->count, changes)) continue;
    inputs.erase(seed, seed + row->count);
    vertex->op = row->unseededOp;
  }
}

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
