# Programs that the Python tests run.
add_executable(interpret interpret.cc)
target_link_libraries(interpret PRIVATE
  cellfuse_options cellfuse_read_onnx cellfuse_ops cellfuse_ir cellfuse_files cellfuse_support)
