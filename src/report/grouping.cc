#include "report/grouping.h"

#include <algorithm>
#include <numeric>

namespace cellfuse::report {
namespace {

// Appends what `start` reaches and is not yet seen, each vertex after those that it leads to.
void search(const Grouping::Lists& next, size_t start, std::vector<bool>& isSeen,
            std::vector<size_t>& found) {
  if (isSeen[start]) return;
  isSeen[start] = true;
  for (std::vector<std::pair<size_t, size_t>> path{{start, 0}}; !path.empty();) {
    auto& [vertex, done] = path.back();
    if (done == next[vertex].size()) {
      found.push_back(vertex);
      path.pop_back();
    } else if (const size_t other = next[vertex][done++]; !isSeen[other]) {
      isSeen[other] = true;
      path.emplace_back(other, 0);
    }
  }
}

}  // namespace

Grouping::Grouping(size_t vertexCount) : parents_(vertexCount) {
  std::iota(parents_.begin(), parents_.end(), 0);
}

size_t Grouping::groupOf(size_t vertex) {
  while (parents_[vertex] != vertex) vertex = parents_[vertex] = parents_[parents_[vertex]];
  return vertex;
}

void Grouping::merge(size_t a, size_t b) {
  a = groupOf(a);
  b = groupOf(b);
  parents_[std::max(a, b)] = std::min(a, b);
}

Grouping::Lists Grouping::neighbours(bool areSources) {
  Lists lists(parents_.size());
  for (const auto& [from, to] : edges_)
    if (groupOf(from) != groupOf(to))
      lists[groupOf(areSources ? to : from)].push_back(groupOf(areSources ? from : to));
  for (std::vector<size_t>& list : lists) {
    std::ranges::sort(list);
    list.erase(std::unique(list.begin(), list.end()), list.end());
  }
  return lists;
}

// Kosaraju's algorithm.
std::vector<size_t> Grouping::mergeCycles() {
  const Lists forwards = targets();
  const Lists backwards = sources();
  std::vector<bool> isSeen(parents_.size());
  std::vector<size_t> finished;
  for (size_t vertex = 0; vertex < parents_.size(); ++vertex)
    if (groupOf(vertex) == vertex) search(forwards, vertex, isSeen, finished);

  isSeen.assign(parents_.size(), false);
  std::vector<size_t> order;
  for (auto start = finished.rbegin(); start != finished.rend(); ++start) {
    std::vector<size_t> component;
    search(backwards, *start, isSeen, component);
    for (const size_t member : component) merge(*start, member);
    if (!component.empty()) order.push_back(groupOf(*start));
  }
  return order;
}

}  // namespace cellfuse::report
