cmake_minimum_required(VERSION 3.25)
project(cellfuse VERSION 0.1.0 LANGUAGES CXX)

option(CELLFUSE_TESTS "Build the C++ tests" ON)
option(CELLFUSE_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/bin")
list(APPEND CMAKE_PREFIX_PATH "${PROJECT_SOURCE_DIR}/.deps/onnx")

find_package(fmt REQUIRED)
find_package(Eigen3 REQUIRED)
find_package(Protobuf REQUIRED)
find_package(libonnx REQUIRED)

include(cmake/components.cmake)

# Each folder is one library, and lists the ones that it may use.
foreach(folder support ir eval shapes rewrite passes loops cells stream quantize formats read write report convert cli)
  if(EXISTS "${PROJECT_SOURCE_DIR}/src/${folder}/CMakeLists.txt")
    add_subdirectory(src/${folder})
  endif()
endforeach()

if(CELLFUSE_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()
