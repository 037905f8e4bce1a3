#pragma once

#include <string>

#include "read/common/rejection.h"
#include "rewrite/builder.h"

namespace cellfuse::onnx_reader {

/// A node of the default domain that fits its schema, as the source spells it.
struct SourceNode {
  std::string op;
  int64_t opset = 0;
  Values operands;
  int resultCount = 0;
  Attributes attrs;
};

/// Adds a node without subgraphs in the IR's form, which is that of the newest opset.
Values addUpgraded(Builder& b, SourceNode node);

}  // namespace cellfuse::onnx_reader
