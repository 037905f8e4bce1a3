find_package(CLI11 REQUIRED)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS "*.cc")
add_executable(cellfuse ${sources})
target_link_libraries(cellfuse PRIVATE cellfuse_library cellfuse_options CLI11::CLI11 Threads::Threads)
if(NOT CELLFUSE_SANITIZE)
  # A large graph is millions of small objects, on which the C library's malloc spends a third of the time.
  target_link_libraries(cellfuse PRIVATE mimalloc)
endif()
