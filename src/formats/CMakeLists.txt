# What the reader and the writer of one format share.
file(GLOB formats CONFIGURE_DEPENDS "*/CMakeLists.txt")
foreach(format IN LISTS formats)
  cmake_path(GET format PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()
