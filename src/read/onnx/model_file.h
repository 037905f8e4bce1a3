#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <string>

#include "ir/tensor.h"
#include "support/file_tree.h"

namespace cellfuse::onnx_reader {

/// A parsed model whose large tensors are still in their files.
class ModelFile {
 public:
  /// `tree` is null for a model in memory.
  static Result<ModelFile> parse(const SharedBytes& file, FileTree* tree, const std::string& path);

  const onnx::ModelProto& model() const { return model_; }

  /// `where` names the tensor in a refusal.
  Result<Tensor> load(const onnx::TensorProto& proto, const Location& where);
  Result<Tensor> load(const onnx::SparseTensorProto& proto, const Location& where);

  /// An attribute that is passed through, with the data of its tensors inside it.
  Result<std::string> selfContained(onnx::AttributeProto attribute, const Location& where);

 private:
  Result<SharedBytes> bytesOf(const onnx::TensorProto& proto, size_t size, const Location& where);
  Result<SharedBytes> externalFile(const std::string& location, const Location& where);

  onnx::ModelProto model_;
  SharedBytes file_;
  FileTree* tree_ = nullptr;
  std::string path_;
  std::map<std::string, SharedBytes> externalFiles_;
};

}  // namespace cellfuse::onnx_reader
