#pragma once

#include <map>

#include "ir/graph.h"

namespace cellfuse {

/// Sizes that a source fixes, but that are converted as symbols and get their numbers back last.
///
/// A fixed batch would be folded into reshapes and initial states, and the result would break when
/// its user edits that size. A sequence of one step, as stateful models often declare, would leave
/// no trace of time for a stream to follow. So the reader gets a symbol for each size that may be
/// one of these, and choose() keeps those that are.
class FixedSizes {
 public:
  FixedSizes(bool opensBatch, bool opensSteps) : opensBatch_(opensBatch), opensSteps_(opensSteps) {}

  /// The type that a reader is to give an input.
  Shape open(const std::string& input, const Type& type);
  /// Finds the batch and the steps by the axis map, and binds the other symbols.
  void choose(Graph& graph);

  /// The numbers of the symbols that are open.
  const std::map<std::string, int64_t>& numbers() const { return numbers_; }
  /// The size of the sequences that have one step in the source; unknown if there are none.
  Dim steps() const;

  // These put numbers back for good, and return whether there were any.
  bool bindBatch(Graph& graph);
  bool bindSteps(Graph& graph);
  /// A stream has taken the steps for its own, so they stay open.
  void releaseSteps();

  /// The types of the inputs and then the outputs at the fixed sizes. The graph stays as it is.
  std::vector<Type> fixedInterfaceOf(Graph& graph) const;
  /// Gives only the interface those types. What lies between keeps its symbols.
  void declare(Graph& graph, const std::vector<Type>& interface) const;

 private:
  using Substitution = std::map<std::string, Dim>;

  void substitute(Graph& graph, const Substitution& sizes);
  Substitution nextBindings(const Graph& graph) const;

  bool opensBatch_;
  bool opensSteps_;
  std::map<std::string, int64_t> numbers_;
  std::map<std::pair<std::string, int>, std::string> symbols_;  ///< By input and axis.
};

}  // namespace cellfuse
