#pragma once

#include <memory>
#include <variant>

#include "read/common/tensorflow/schema/node_def.h"

namespace cellfuse::tf {

struct NodeAttribute {
  std::string_view name;
  std::variant<int64_t, bool, float, std::string, Ints, DType> value;
};
using NodeAttributes = std::vector<NodeAttribute>;

/// A node that belongs to no graph: one that a TFLite file holds, or that stands for its operator.
class OwnedNodeDef {
 public:
  OwnedNodeDef(std::string_view op, const NodeAttributes& attributes);
  /// Nothing if the bytes are damaged.
  static std::optional<OwnedNodeDef> parse(std::string_view bytes);

  /// Valid while this, or a copy of it, lives.
  NodeDef view() const;

 private:
  std::shared_ptr<proto::Node> node_;
};

}  // namespace cellfuse::tf
