#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "read/common/tensorflow/ops/lowering.h"
#include "read/tensorflow/declared_type.h"
#include "read/tensorflow/flow/structure.h"
#include "read/tensorflow/importer.h"

namespace cellfuse::tf {
namespace {

bool computesOnStrings(const Vertex& vertex) {
  return vertex.def.typeAttr("T") == DType::String ||
         vertex.def.typeAttr("Tparams") == DType::String;
}

Vertices neededVertices(const Vertices& outputs, const TakenBranches& taken) {
  Vertices needed = outputs;
  std::unordered_set<const Vertex*> seen(outputs.begin(), outputs.end());
  for (size_t next = 0; next < needed.size(); ++next) {
    const Vertex* vertex = needed[next];
    const auto branch = taken.find(vertex);
    for (const Edge& input :
         branch == taken.end() ? vertex->inputs : Edges{vertex->inputs[1 + branch->second]})
      if (seen.insert(input.from).second) needed.push_back(input.from);
  }
  std::ranges::sort(needed, {}, &Vertex::id);
  return needed;
}

// The results of the last unsupported operators, if all are numeric tensors at the top level.
std::set<std::string> cutAfter(const Vertices& outputs) {
  std::set<std::string> cut;
  Vertices pending = outputs;
  std::unordered_set<const Vertex*> seen;
  while (!pending.empty()) {
    Vertex& user = *pending.back();
    pending.pop_back();
    for (const Edge& input : user.inputs) {
      if (!isUnsupported(*input.from)) {
        if (seen.insert(input.from).second) pending.push_back(input.from);
        continue;
      }
      const DType dtype = declaredType(input, {&user}).dtype;
      if (user.role == Role::Output || input.from->scope->parent || !isNumeric(dtype)) return {};
      cut.insert(input.name());
    }
  }
  return cut;
}

}  // namespace

bool isUnsupported(const Vertex& vertex) {
  if (vertex.role != Role::Operator || vertex.op == "Const" || vertex.defect) return false;
  return !findLowering(vertex.op) || computesOnStrings(vertex);
}

Refusal listUnsupported(const Vertices& outputs, const TakenBranches& taken) {
  std::map<std::string, Vertices> byOp;
  Location first;
  for (Vertex* vertex : neededVertices(outputs, taken)) {
    if (!isUnsupported(*vertex)) continue;
    if (first.empty()) first = vertex->name;
    byOp[vertex->op + (findLowering(vertex->op) ? " on strings" : "")].push_back(vertex);
  }
  Strings ops;
  Strings notes;
  for (const auto& [op, vertices] : byOp) {
    ops.push_back(op);
    notes.push_back(fmt::format("{}: {}", op, vertices.front()->name));
    if (vertices.size() > 1) notes.back() += fmt::format(" and {} more", vertices.size() - 1);
  }
  const std::set<std::string> cut = cutAfter(outputs);
  notes.push_back(cut.empty() ? "--inputs and --outputs can cut the graph to leave them out"
                              : fmt::format("to compute them outside the model, cut it with "
                                            "--inputs {}",
                                            fmt::join(cut, ",")));
  Refusal refusal = refuse(Reason::UnsupportedOperator, first,
                           "the outputs need unsupported operators: {}", fmt::join(ops, ", "));
  refusal.notes = std::move(notes);
  refusal.advisesOption = true;
  return refusal;
}

}  // namespace cellfuse::tf
