cellfuse_component(read_onnx USES
  cellfuse_formats_onnx cellfuse_read_common cellfuse_rewrite cellfuse_ops cellfuse_ir
  cellfuse_files cellfuse_support libonnx::onnx)
