add_library(cellfuse_options INTERFACE)
target_include_directories(cellfuse_options INTERFACE
  "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
target_compile_options(cellfuse_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${CELLFUSE_WERROR}>:-Werror>
  # Assertions name their file, and a folder's name in there would keep clones from sharing a cache.
  "-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=")
target_link_libraries(cellfuse_options INTERFACE fmt::fmt)

# cellfuse_component(NAME USES library...): the library cellfuse_NAME, made of every source file in
# and below the current folder.
function(cellfuse_component name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "*.cc")
  add_library(cellfuse_${name} STATIC ${sources})
  target_link_libraries(cellfuse_${name} PUBLIC cellfuse_options PRIVATE ${arg_USES})
  set_target_properties(cellfuse_${name} PROPERTIES
    UNITY_BUILD ${CELLFUSE_UNITY} UNITY_BUILD_BATCH_SIZE 14)
  set_property(GLOBAL APPEND PROPERTY CELLFUSE_COMPONENTS cellfuse_${name})
endfunction()
