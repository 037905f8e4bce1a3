# The operator schemas call ONNX's inliner. This supplies it for an installed libonnx that lacks it.
file(STRINGS "${PROJECT_SOURCE_DIR}/.deps/onnx/lib/libonnx.a" has_inliner
     REGEX "inliner\\.cc\\.o" LIMIT_COUNT 1)
if(NOT has_inliner)
  add_library(onnx_inliner STATIC "${PROJECT_SOURCE_DIR}/.deps/onnx-package/onnx/inliner/inliner.cc")
  target_compile_options(onnx_inliner PRIVATE -w -ffunction-sections -fdata-sections)
  target_link_options(onnx_inliner INTERFACE -Wl,--gc-sections)
  target_link_libraries(onnx_inliner PRIVATE libonnx::onnx)
  target_link_libraries(libonnx::onnx INTERFACE onnx_inliner)
endif()
