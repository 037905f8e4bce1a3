#include "read/tensorflow/flow/seeds.h"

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

}  // namespace cellfuse::tf
