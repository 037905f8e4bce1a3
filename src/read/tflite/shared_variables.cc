#include "read/tflite/shared_variables.h"

#include <map>

namespace cellfuse::lite {
namespace {

using enum BuiltinOperator;

struct Accesses {
  std::set<Handle> used;
  std::set<Handle> assigned;
};

Accesses accessesFrom(const Model& model, int entry) {
  Accesses accesses;
  bool assignsUnknown = false;
  for (const Subgraph* graph : subgraphsOfCall(model, {entry})) {
    const std::map<int, Handle> handles = handlesIn(*graph);
    for (const auto& [tensor, handle] : handles) accesses.used.insert(handle);
    for (const TensorEntry& tensor : graph->tensors) {
      if (!tensor.isState) continue;
      accesses.used.insert(handleOf(*graph, tensor));
      accesses.assigned.insert(handleOf(*graph, tensor));
    }
    for (const OperatorEntry& op : graph->operators) {
      if (op.code != ASSIGN_VARIABLE || op.inputs.empty()) continue;
      const auto handle = handles.find(op.inputs[0]);
      assignsUnknown |= handle == handles.end();
      if (handle != handles.end()) accesses.assigned.insert(handle->second);
    }
  }
  if (assignsUnknown) accesses.assigned = accesses.used;
  return accesses;
}

}  // namespace

std::set<Handle> variablesSharedBy(const Model& model, const Subgraph& entry) {
  std::map<Handle, int> users;
  std::set<Handle> assigned;
  for (const Signature& signature : model.signatures) {
    Accesses accesses = accessesFrom(model, signature.subgraph);
    for (const Handle& handle : accesses.used) ++users[handle];
    assigned.merge(accesses.assigned);
  }
  std::set<Handle> shared = accessesFrom(model, entry.index).used;
  std::erase_if(shared, [&](const Handle& handle) {
    return users[handle] < 2 || !assigned.contains(handle);
  });
  return shared;
}

}  // namespace cellfuse::lite
