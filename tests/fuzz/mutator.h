#pragma once

#include <map>
#include <random>

#include "bundle.h"
#include "tree.h"

namespace cellfuse::fuzz {

/// Changes one field of a model and leaves its container well-formed, so that the change is met by
/// the importer and the passes rather than by the outer parser.
class Mutator {
 public:
  void mutate(Bundle& bundle, unsigned seed);

 private:
  /// A child of `parent`. Its role is its label and those above it.
  struct Place {
    Tree* parent;
    size_t index;
    std::string role;
  };

  size_t below(size_t count) { return random_() % count; }
  template <class List>
  auto& oneOf(List& list) {
    return *std::next(std::begin(list), below(std::size(list)));
  }

  void mutateFile(const std::string& name, std::string& contents);
  void mutateTree(Tree& root);
  void mutateLeaf(Tree& leaf);
  void mutateBytes(std::string& bytes);
  int64_t mutated(int64_t number);
  void remember(const Place& place);

  std::mt19937_64 random_;
  /// Parts of earlier models, by role.
  std::map<std::string, std::vector<Tree>> donors_;
};

}  // namespace cellfuse::fuzz
