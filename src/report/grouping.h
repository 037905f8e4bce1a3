#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace cellfuse::report {

/// A directed graph whose vertices are merged into groups. The lowest vertex stands for its group.
class Grouping {
 public:
  using Lists = std::vector<std::vector<size_t>>;

  explicit Grouping(size_t vertexCount);

  void connect(size_t from, size_t to) { edges_.emplace_back(from, to); }
  const std::vector<std::pair<size_t, size_t>>& edges() const { return edges_; }

  size_t groupOf(size_t vertex);
  void merge(size_t a, size_t b);

  /// For each group the other groups that lead to it, or that it leads to, sorted.
  Lists sources() { return neighbours(true); }
  Lists targets() { return neighbours(false); }

  /// Merges the groups that lie on a cycle. Returns all groups, each after its sources.
  std::vector<size_t> mergeCycles();

 private:
  Lists neighbours(bool areSources);

  std::vector<size_t> parents_;
  std::vector<std::pair<size_t, size_t>> edges_;
};

}  // namespace cellfuse::report
