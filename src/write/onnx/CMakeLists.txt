cellfuse_component(write_onnx USES
  cellfuse_formats_onnx cellfuse_loops cellfuse_passes cellfuse_rewrite cellfuse_shapes cellfuse_ir
  cellfuse_support libonnx::onnx)
target_compile_definitions(cellfuse_write_onnx PRIVATE CELLFUSE_VERSION="${PROJECT_VERSION}")
