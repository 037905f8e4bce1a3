#pragma once

#include <string>

#include "read/common/tensorflow/schema/node_def.h"

namespace cellfuse::tf {

/// A use of an operator. A reader derives its own nodes from it.
struct Operation {
  std::string name;
  std::string op;
  NodeDef def;
  /// Of a TensorListSetItem: an index past the end is allowed, whatever its attributes say.
  bool lengthensList = false;
};

}  // namespace cellfuse::tf
