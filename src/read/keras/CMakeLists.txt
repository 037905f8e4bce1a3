find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(hdf5 REQUIRED IMPORTED_TARGET hdf5)
find_library(HDF5_HIGH_LEVEL hdf5_hl HINTS ${hdf5_LIBRARY_DIRS} REQUIRED)

cellfuse_component(read_keras USES
  cellfuse_read_common cellfuse_rewrite cellfuse_shapes cellfuse_ir cellfuse_support
  nlohmann_json::nlohmann_json "${HDF5_HIGH_LEVEL}" PkgConfig::hdf5)
