find_package(GTest REQUIRED)

# cellfuse_test(USES library...): a test program named after the current folder, made of its sources.
function(cellfuse_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" "USES")
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME name)
  file(GLOB sources CONFIGURE_DEPENDS "*.cc")
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE "${PROJECT_SOURCE_DIR}/tests/unit")
  target_link_libraries(${name}_test PRIVATE cellfuse_options ${arg_USES} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS "*/CMakeLists.txt")
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()
