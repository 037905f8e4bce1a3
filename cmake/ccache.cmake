# Lets one compilation serve `make`, the wheel and pip's clones of the repository. They use the same
# flags and build one folder below the sources, so their commands are equal once paths are relative.

find_program(CCACHE ccache)
if(CCACHE AND (NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER OR CMAKE_CXX_COMPILER_LAUNCHER STREQUAL ccache))
  cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH repository)
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${repository}" "${CCACHE}")
endif()
