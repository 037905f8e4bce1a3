execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE
                RESULT_VARIABLE lacks_nanobind ERROR_QUIET)
cmake_path(GET Python_EXECUTABLE PARENT_PATH python_programs)
find_program(patchelf patchelf HINTS "${python_programs}" NO_CACHE)
if(lacks_nanobind OR NOT patchelf)
  message(FATAL_ERROR "The Python module needs nanobind and patchelf:\n"
                      " ${Python_EXECUTABLE} -m pip install -r requirements/build.txt\n")
endif()
find_package(nanobind CONFIG REQUIRED)

if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
endif()
nanobind_add_module(cellfuse_python ${abi} NB_SUPPRESS_WARNINGS binding/job.cc binding/module.cc)
target_link_libraries(cellfuse_python PRIVATE cellfuse_library cellfuse_options)

set(package "${PROJECT_BINARY_DIR}/python/cellfuse")
set_target_properties(cellfuse_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}"
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/lib")

add_custom_command(
  OUTPUT isolated.stamp
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/isolate.py" --patchelf "${patchelf}"
          $<TARGET_SONAME_FILE:cellfuse_library> "${package}/lib"
  COMMAND "${CMAKE_COMMAND}" -E touch isolated.stamp
  DEPENDS cellfuse_library isolate.py
  COMMENT "Isolating the Python package's libraries"
  VERBATIM)
add_custom_target(cellfuse_isolated DEPENDS isolated.stamp)
add_dependencies(cellfuse_python cellfuse_isolated)

if(SKBUILD)
  # The module and the program share one copy of the library.
  set_target_properties(cellfuse PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS cellfuse_python LIBRARY DESTINATION cellfuse)
  install(DIRECTORY "${package}/lib" DESTINATION cellfuse)
  install(TARGETS cellfuse RUNTIME DESTINATION cellfuse/bin)
  install(FILES _cellfuse_launcher.py DESTINATION .)
else()
  # The same layout in links, so that PYTHONPATH=build/python imports the sources as they are.
  file(MAKE_DIRECTORY "${package}/bin")
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
       cellfuse/*.py cellfuse/*.pyi cellfuse/py.typed cellfuse/*/__init__.py)
  list(TRANSFORM entries REPLACE "^(cellfuse/[^/]+)/.*" "\\1")
  foreach(entry IN LISTS entries ITEMS _cellfuse_launcher.py)
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${entry}" "${PROJECT_BINARY_DIR}/python/${entry}" SYMBOLIC)
  endforeach()
  file(CREATE_LINK "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/cellfuse" "${package}/bin/cellfuse" SYMBOLIC)
  add_dependencies(cellfuse_python cellfuse)
endif()
