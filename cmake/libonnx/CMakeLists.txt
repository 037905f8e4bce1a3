# Builds libonnx once, from the C++ sources that ONNX's Python package carries: Debian's is too old.
# It is a project of its own so that every build folder of cellfuse shares the installed result.
cmake_minimum_required(VERSION 3.25)
project(libonnx LANGUAGES CXX)

set(ONNX_PACKAGE_DIR "" CACHE PATH "The folder of the installed Python package onnx")
set(ONNX_VERSION "" CACHE STRING "That package's version")
if(NOT EXISTS "${ONNX_PACKAGE_DIR}/checker.cc")
  message(FATAL_ERROR "ONNX_PACKAGE_DIR (${ONNX_PACKAGE_DIR}) does not hold ONNX's C++ sources")
endif()

include(../ccache.cmake)
find_package(Protobuf REQUIRED)

set(generated "${CMAKE_BINARY_DIR}/generated")
string(REPLACE "." ";" version_parts "${ONNX_VERSION}")
list(GET version_parts 0 ONNX_VERSION_MAJOR)
list(GET version_parts 1 ONNX_VERSION_MINOR)
list(GET version_parts 2 ONNX_VERSION_PATCH)
configure_file("${ONNX_PACKAGE_DIR}/common/version.h.in" "${generated}/onnx/common/version.h" @ONLY)

cmake_path(GET ONNX_PACKAGE_DIR PARENT_PATH package_root)
set(messages "")
foreach(name onnx-ml onnx-operators-ml onnx-data)
  add_custom_command(
    OUTPUT "${generated}/onnx/${name}.pb.cc" "${generated}/onnx/${name}.pb.h"
    COMMAND protobuf::protoc "-I${package_root}" "--cpp_out=${generated}" "onnx/${name}.proto")
  list(APPEND messages "${generated}/onnx/${name}.pb.cc")
endforeach()

file(GLOB_RECURSE sources
     "${ONNX_PACKAGE_DIR}/common/*.cc" "${ONNX_PACKAGE_DIR}/defs/*.cc"
     "${ONNX_PACKAGE_DIR}/inliner/*.cc" "${ONNX_PACKAGE_DIR}/shape_inference/*.cc"
     "${ONNX_PACKAGE_DIR}/version_converter/*.cc")
list(APPEND sources "${ONNX_PACKAGE_DIR}/checker.cc")

add_library(onnx STATIC ${sources} ${messages})
target_compile_features(onnx PUBLIC cxx_std_20)
target_compile_definitions(onnx
  PUBLIC ONNX_ML=1 ONNX_NAMESPACE=onnx ONNX_USE_LITE_PROTO=1
  PRIVATE __ONNX_NO_DOC_STRINGS NDEBUG)
target_compile_options(onnx PRIVATE -O1 -w -ffunction-sections -fdata-sections)
target_include_directories(onnx
  PRIVATE "${package_root}" "${generated}"
  INTERFACE $<INSTALL_INTERFACE:include>)
target_link_libraries(onnx PUBLIC protobuf::libprotobuf)
set_target_properties(onnx PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

# Each file parses the same large headers, so those whose names do not collide are compiled as one.
function(compile_together group pattern)
  list(FILTER sources INCLUDE REGEX "${pattern}")
  list(FILTER sources EXCLUDE REGEX "/tensor_proto_util\\.cc$")
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
endfunction()
set_target_properties(onnx PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
compile_together(support "/onnx/(common|defs)/.*\\.cc$")
compile_together(newest "/onnx/defs/[a-z_]+/defs\\.cc$")
compile_together(older "/onnx/defs/[a-z_]+/old\\.cc$")

# The schemas link to these, but cellfuse hardly runs them.
list(FILTER sources INCLUDE REGEX "/onnx/(inliner|version_converter)/")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)

install(TARGETS onnx EXPORT libonnx ARCHIVE DESTINATION lib)
install(EXPORT libonnx FILE libonnxConfig.cmake NAMESPACE libonnx:: DESTINATION lib/cmake/libonnx)
install(DIRECTORY "${ONNX_PACKAGE_DIR}/" "${generated}/onnx/" DESTINATION include/onnx
        FILES_MATCHING PATTERN "*.h" PATTERN "backend" EXCLUDE PATTERN "__pycache__" EXCLUDE)
