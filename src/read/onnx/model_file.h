#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <string>

#include "ir/tensor.h"
#include "support/mapped_file.h"

namespace cellfuse::onnx_reader {

/// A parsed model whose large tensors are still in their files.
class ModelFile {
 public:
  static Result<ModelFile> parse(const SharedBytes& file, const std::string& path);

  const onnx::ModelProto& model() const { return model_; }

  /// `where` names the tensor in a refusal.
  Result<Tensor> load(const onnx::TensorProto& proto, const Location& where);
  Result<Tensor> load(const onnx::SparseTensorProto& proto, const Location& where);

 private:
  Result<SharedBytes> bytesOf(const onnx::TensorProto& proto, size_t size, const Location& where);
  Result<SharedBytes> externalFile(const std::string& location, const Location& where);

  onnx::ModelProto model_;
  SharedBytes file_;
  std::string path_;
  std::map<std::string, SharedBytes> externalFiles_;
};

}  // namespace cellfuse::onnx_reader
