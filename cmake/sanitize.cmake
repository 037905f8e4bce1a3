# The flags of the preset "sanitize", for clang. One build serves the program, the C++ tests and the
# fuzzer, so everything counts its coverage.
set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all)
add_compile_options(${sanitizers} -fsanitize-coverage=inline-8bit-counters,pc-table
                    "-fsanitize-ignorelist=${CMAKE_CURRENT_LIST_DIR}/sanitize-ignore.txt")
add_link_options(${sanitizers} -fuse-ld=mold)

# Parsing the standard library again for each file would take a third of the build's time.
set(precompiled "${CMAKE_BINARY_DIR}/precompiled.cc")
file(CONFIGURE OUTPUT "${precompiled}" CONTENT "")
add_library(cellfuse_precompiled OBJECT "${precompiled}")
target_precompile_headers(cellfuse_precompiled PRIVATE
  <algorithm> <cmath> <deque> <filesystem> <functional> <map> <memory> <numeric> <optional> <ranges>
  <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector> <fmt/core.h>)

function(cellfuse_reuse_precompiled folder)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "STATIC_LIBRARY")
      target_precompile_headers(${target} REUSE_FROM cellfuse_precompiled)
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(inner IN LISTS folders)
    cellfuse_reuse_precompiled("${inner}")
  endforeach()
endfunction()
cmake_language(DEFER CALL cellfuse_reuse_precompiled "${PROJECT_SOURCE_DIR}")
