# cmake -DDEPS=FOLDER -DONNX_VERSION=X.Y.Z -P build.cmake
# Compiles the sources in FOLDER/onnx-package/onnx, and installs the result as FOLDER/onnx.
cmake_minimum_required(VERSION 3.25)

function(run_cmake)
  execute_process(COMMAND "${CMAKE_COMMAND}" ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

if(NOT GENERATOR)
  set(GENERATOR Ninja)
endif()
set(tools "")
foreach(tool CMAKE_MAKE_PROGRAM CMAKE_CXX_COMPILER)
  if(${tool})
    list(APPEND tools "-D${tool}=${${tool}}")
  endif()
endforeach()
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
if(DEFINED ENV{CMAKE_BUILD_PARALLEL_LEVEL})
  set(cores $ENV{CMAKE_BUILD_PARALLEL_LEVEL})
endif()

file(REMOVE_RECURSE "${DEPS}/onnx-build" "${DEPS}/onnx-staged")
run_cmake(-S "${CMAKE_CURRENT_LIST_DIR}" -B "${DEPS}/onnx-build" -G "${GENERATOR}" ${tools}
          -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_INSTALL_MESSAGE=NEVER
          "-DONNX_PACKAGE_DIR=${DEPS}/onnx-package/onnx" "-DONNX_VERSION=${ONNX_VERSION}")
run_cmake(--build "${DEPS}/onnx-build" --parallel ${cores})
# In two steps, so that an interrupted run leaves nothing that looks finished.
run_cmake(--install "${DEPS}/onnx-build" --prefix "${DEPS}/onnx-staged")
file(REMOVE_RECURSE "${DEPS}/onnx")
file(RENAME "${DEPS}/onnx-staged" "${DEPS}/onnx")
