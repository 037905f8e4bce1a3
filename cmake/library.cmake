# cellfuse::cellfuse, on which the program, the Python module and other projects build.

get_property(components GLOBAL PROPERTY CELLFUSE_COMPONENTS)
if(CELLFUSE_SHARED)
  add_library(cellfuse_library SHARED)
  foreach(component IN LISTS components)
    target_sources(cellfuse_library PRIVATE $<TARGET_OBJECTS:${component}>)
  endforeach()
  target_link_libraries(cellfuse_library PRIVATE ${components})

  set(exports "${CMAKE_CURRENT_LIST_DIR}/exports.map")
  target_link_options(cellfuse_library PRIVATE "LINKER:--version-script=${exports}"
    LINKER:-Bsymbolic-functions,--gc-sections,--as-needed)
  set_target_properties(cellfuse_library PROPERTIES
    OUTPUT_NAME cellfuse EXPORT_NAME cellfuse LINKER_LANGUAGE CXX LINK_DEPENDS "${exports}"
    INSTALL_RPATH_USE_LINK_PATH ON
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
else()
  add_library(cellfuse_library INTERFACE)
  target_link_libraries(cellfuse_library INTERFACE ${components})
endif()

target_include_directories(cellfuse_library INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(cellfuse_library INTERFACE cxx_std_17)
add_library(cellfuse::cellfuse ALIAS cellfuse_library)
