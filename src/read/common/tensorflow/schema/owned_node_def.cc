#include "read/common/tensorflow/schema/owned_node_def.h"

#include "read/common/tensorflow/schema/messages.pb.h"
#include "read/common/tensorflow/schema/parse.h"

namespace cellfuse::tf {
namespace {

void store(proto::AttrValue& to, int64_t value) { to.set_i(value); }
void store(proto::AttrValue& to, bool value) { to.set_b(value); }
void store(proto::AttrValue& to, float value) { to.set_f(value); }
void store(proto::AttrValue& to, const std::string& value) { to.set_s(value); }

void store(proto::AttrValue& to, const Ints& values) {
  to.mutable_list()->mutable_i()->Add(values.begin(), values.end());
}

void store(proto::AttrValue& to, DType dtype) {
  int code = proto::DT_UINT64;
  while (code > proto::DT_INVALID && dtypeFromCode(code) != dtype) --code;
  to.set_type(static_cast<proto::ElementType>(code));
}

}  // namespace

OwnedNodeDef::OwnedNodeDef(std::string_view op, const NodeAttributes& attributes)
    : node_(std::make_shared<proto::Node>()) {
  node_->set_op(std::string(op));
  for (const NodeAttribute& attribute : attributes) {
    proto::Node::Attr& attr = *node_->add_attr();
    attr.set_key(std::string(attribute.name));
    std::visit([&](const auto& value) { store(*attr.mutable_value(), value); }, attribute.value);
  }
}

std::optional<OwnedNodeDef> OwnedNodeDef::parse(std::string_view bytes) {
  OwnedNodeDef def({}, {});
  if (!parseBinary(bytes, *def.node_)) return std::nullopt;
  return def;
}

NodeDef OwnedNodeDef::view() const {
  static const SharedBytes kNoFile;
  return {*node_, kNoFile};
}

}  // namespace cellfuse::tf
