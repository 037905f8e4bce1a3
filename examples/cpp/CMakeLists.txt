# cmake -S examples/cpp -B /tmp/fuse -DCMAKE_PREFIX_PATH=WHERE_CELLFUSE_IS_INSTALLED
cmake_minimum_required(VERSION 3.16)
project(fuse LANGUAGES CXX)

find_package(cellfuse 0.1 REQUIRED)

add_executable(fuse main.cc)
target_link_libraries(fuse PRIVATE cellfuse::cellfuse)
