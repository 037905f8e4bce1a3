cellfuse_component(targets_c USES
  cellfuse_targets_lower cellfuse_cells cellfuse_loops cellfuse_passes cellfuse_rewrite cellfuse_ops
  cellfuse_ir cellfuse_files cellfuse_support)

# The kernels become string literals, each file after those that it includes.
set(literals "")
foreach(name base numbers vector functions activations product cells lone fourier)
  set(path "${CMAKE_CURRENT_SOURCE_DIR}/kernels/${name}.h")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
  file(READ "${path}" text)
  string(APPEND literals "R\"kernels(${text})kernels\",\n")
endforeach()
set(generated "${CMAKE_BINARY_DIR}/generated")
file(CONFIGURE OUTPUT "${generated}/targets/c/kernels.inc" CONTENT "@literals@" @ONLY)
target_include_directories(cellfuse_targets_c PRIVATE "${generated}")
