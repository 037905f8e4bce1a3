find_package(CLI11 REQUIRED)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS "*.cc")
add_executable(cellfuse ${sources})
target_link_libraries(cellfuse PRIVATE cellfuse_library cellfuse_options CLI11::CLI11 Threads::Threads)
