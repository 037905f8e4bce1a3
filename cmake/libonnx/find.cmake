# Finds libonnx in .deps. If it is not there, compiles it from the Python package onnx, which pip
# provides as a build requirement.

function(build_libonnx deps version)
  find_package(Python QUIET COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c [[
import importlib.metadata
onnx = importlib.metadata.distribution("onnx")
print(onnx.version, onnx.locate_file("onnx"), sep=";", end="")]]
    OUTPUT_VARIABLE answer ERROR_QUIET)
  list(POP_FRONT answer found_version package)
  if(NOT "${found_version}" STREQUAL "${version}")
    message(FATAL_ERROR "cellfuse compiles libonnx from the sources in ONNX's Python package. "
                        "Run one of:\n scripts/setup.sh build\n pip install onnx==${version}\n")
  endif()
  message(STATUS "Building libonnx ${version}, which takes a few minutes, once")
  # A copy in a fixed place, since pip's folder has a new name each time, which defeats ccache.
  file(REMOVE_RECURSE "${deps}/onnx-package")
  file(COPY "${package}" DESTINATION "${deps}/onnx-package" FILES_MATCHING
       REGEX "\\.(cc|h|in|proto)$" PATTERN backend EXCLUDE PATTERN __pycache__ EXCLUDE)
  execute_process(
    COMMAND "${CMAKE_COMMAND}" "-DDEPS=${deps}" "-DONNX_VERSION=${version}"
            "-DGENERATOR=${CMAKE_GENERATOR}" "-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}"
            "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}"
            -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/build.cmake"
    COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(CELLFUSE_DEPS "${PROJECT_SOURCE_DIR}/.deps" CACHE PATH "Where libonnx is, or is to be built")

block()
  file(STRINGS "${PROJECT_SOURCE_DIR}/requirements/demo.txt" version REGEX "^onnx==")
  string(REPLACE "onnx==" "" version "${version}")
  set(header "${CELLFUSE_DEPS}/onnx/include/onnx/common/version.h")
  if(EXISTS "${header}")
    file(STRINGS "${header}" is_current REGEX "\"${version}\"")
  endif()
  if(NOT is_current)
    build_libonnx("${CELLFUSE_DEPS}" "${version}")
  endif()
endblock()

find_package(libonnx REQUIRED CONFIG PATHS "${CELLFUSE_DEPS}/onnx" NO_DEFAULT_PATH)
