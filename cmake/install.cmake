# What `cmake --install` installs. The wheel's layout is in python/CMakeLists.txt.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS cellfuse)
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DOCDIR}")
if(NOT CELLFUSE_SHARED)
  return()
endif()

file(RELATIVE_PATH to_library "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(cellfuse PROPERTIES INSTALL_RPATH "$ORIGIN/${to_library}")

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/cellfuse")
install(TARGETS cellfuse_library EXPORT cellfuse INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/cellfuse TYPE INCLUDE)
# The library's dependencies are all private, so its targets are the whole configuration.
install(EXPORT cellfuse FILE cellfuseConfig.cmake NAMESPACE cellfuse:: DESTINATION "${package_folder}")
# Source code keeps compiling. Options and Report grow, so the library's soname has the minor version.
write_basic_package_version_file(cellfuseConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/cellfuseConfigVersion.cmake" DESTINATION "${package_folder}")
