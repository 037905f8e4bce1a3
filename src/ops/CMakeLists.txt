cellfuse_component(ops USES cellfuse_ir cellfuse_support libonnx::onnx Eigen3::Eigen)
# Unoptimised Eigen is too slow to check a real model with.
set_source_files_properties(matrix.cc PROPERTIES COMPILE_OPTIONS -O2)
