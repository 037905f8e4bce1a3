#include "read/onnx/schedule.h"

#include <queue>
#include <unordered_map>
#include <unordered_set>

namespace cellfuse::onnx_reader {
namespace {

std::vector<std::string> namesReadBy(const onnx::NodeProto& node) {
  std::vector<std::string> names(node.input().begin(), node.input().end());
  for (const auto& attribute : node.attribute())
    if (attribute.has_g())
      for (std::string& name : freeNamesOf(attribute.g())) names.push_back(std::move(name));
  return names;
}

}  // namespace

std::string labelOf(const onnx::NodeProto& node) {
  if (!node.name().empty()) return node.name();
  for (const std::string& result : node.output())
    if (!result.empty()) return result;
  return node.op_type();
}

std::vector<std::string> freeNamesOf(const onnx::GraphProto& graph) {
  std::unordered_set<std::string> seen{""};
  for (const auto& input : graph.input()) seen.insert(input.name());
  for (const auto& tensor : graph.initializer()) seen.insert(tensor.name());
  for (const auto& tensor : graph.sparse_initializer()) seen.insert(tensor.values().name());
  std::vector<std::string> names;
  for (const auto& node : graph.node()) seen.insert(node.output().begin(), node.output().end());
  for (const auto& node : graph.node())
    for (const std::string& name : namesReadBy(node))
      if (seen.insert(name).second) names.push_back(name);
  for (const auto& output : graph.output())
    if (seen.insert(output.name()).second) names.push_back(output.name());
  return names;
}

std::vector<const onnx::NodeProto*> schedule(
    const NodeProtos& nodes, const std::vector<std::string>& wanted,
    const std::function<bool(const std::string&)>& isGiven) {
  std::unordered_map<std::string_view, int> producers;
  for (int i = 0; i < nodes.size(); ++i)
    for (const std::string& name : nodes[i].output())
      if (!name.empty() && !isGiven(name) && !producers.emplace(name, i).second)
        malformedAt(labelOf(nodes[i]), "'{}' is defined twice", name);

  std::vector<bool> isNeeded(nodes.size());
  std::vector<int> needed;
  const auto need = [&](int node) {
    if (!isNeeded[node]) needed.push_back(node);
    isNeeded[node] = true;
  };
  for (const std::string& name : wanted)
    if (const auto found = producers.find(name); found != producers.end()) need(found->second);

  std::vector<std::vector<int>> users(nodes.size());
  std::vector<int> awaited(nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (size_t next = 0; next < needed.size();) {
    const int node = needed[next++];
    for (const std::string& name : namesReadBy(nodes[node])) {
      const auto found = producers.find(name);
      if (found == producers.end()) continue;
      need(found->second);
      users[found->second].push_back(node);
      ++awaited[node];
    }
    if (awaited[node] == 0) ready.push(node);
  }

  std::vector<const onnx::NodeProto*> order;
  while (!ready.empty()) {
    const int node = ready.top();
    ready.pop();
    order.push_back(&nodes[node]);
    for (const int user : users[node])
      if (--awaited[user] == 0) ready.push(user);
  }
  for (int i = 0; i < nodes.size(); ++i)
    if (awaited[i] > 0) malformedAt(labelOf(nodes[i]), "it depends on a cycle of nodes");
  return order;
}

}  // namespace cellfuse::onnx_reader
