cellfuse_component(targets_tflite USES
  cellfuse_formats_tflite cellfuse_read_onnx cellfuse_targets_lower cellfuse_cells cellfuse_loops cellfuse_passes
  cellfuse_rewrite cellfuse_ops cellfuse_ir cellfuse_files cellfuse_support
  cellfuse_quantize cellfuse_read_tflite)

# Each folder is compiled as one, so that a change in one does not rebuild the others.
set_target_properties(cellfuse_targets_tflite PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(sources cellfuse_targets_tflite SOURCES)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${group}")
endforeach()
