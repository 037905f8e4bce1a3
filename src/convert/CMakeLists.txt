find_package(nlohmann_json REQUIRED)

cellfuse_component(convert USES
  cellfuse_read_cntk cellfuse_read_keras cellfuse_read_onnx cellfuse_read_tensorflow
  cellfuse_write_onnx cellfuse_cells cellfuse_loops cellfuse_passes cellfuse_rewrite cellfuse_shapes cellfuse_ir
  cellfuse_support nlohmann_json::nlohmann_json)
target_compile_definitions(cellfuse_convert PRIVATE CELLFUSE_VERSION="${PROJECT_VERSION}")
