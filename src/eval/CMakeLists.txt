cellfuse_component(eval USES cellfuse_ir cellfuse_support Eigen3::Eigen)
# Unoptimised Eigen is too slow to check a real model with.
set_source_files_properties(matrix.cc PROPERTIES COMPILE_OPTIONS -O2)
