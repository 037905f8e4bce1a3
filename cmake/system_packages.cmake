# Enables C++ and finds Python, after making sure that the system has all that the build needs. One
# message names every missing package, where find_package() would stop at the first.

set(missing_packages "")

# need(PACKAGE find_program|find_file NAMES...): Debian's PACKAGE is there if the search succeeds.
function(need package search)
  cmake_language(CALL ${search} found_file ${ARGN} NO_CACHE)
  if(NOT found_file)
    set(missing_packages ${missing_packages} ${package} PARENT_SCOPE)
  endif()
endfunction()

# pyproject.toml names the compiler c++, whether or not there is one.
find_program(usual_compiler c++ NO_CACHE)
if(CMAKE_CXX_COMPILER STREQUAL "c++" AND NOT usual_compiler)
  unset(CMAKE_CXX_COMPILER CACHE)
endif()
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
else()
  unset(CMAKE_CXX_COMPILER CACHE)
  list(APPEND missing_packages g++)
endif()

need(pkg-config find_program NAMES pkg-config pkgconf)
need(protobuf-compiler find_program NAMES protoc)
need(flatbuffers-compiler find_program NAMES flatc)
need(libprotobuf-dev find_file NAMES google/protobuf/message.h)
need(libflatbuffers-dev find_file NAMES flatbuffers/flatbuffers.h)
need(libeigen3-dev find_file NAMES eigen3/Eigen/Core)
need(libcli11-dev find_file NAMES CLI/CLI.hpp)
need(libmimalloc-dev find_file NAMES mimalloc.h)
need(libfmt-dev find_file NAMES fmt/format.h)
need(nlohmann-json3-dev find_file NAMES nlohmann/json.hpp)
need(libhdf5-dev find_file NAMES hdf5/serial/hdf5.h hdf5.h)
need(libsnappy-dev find_file NAMES snappy.h)
need(libisal-dev find_file NAMES isa-l/crc.h)
need(libarchive-dev find_file NAMES archive.h)
# The static libarchive calls these, and its package does not bring them.
need(libbz2-dev find_file NAMES bzlib.h)
need(liblz4-dev find_file NAMES lz4.h)
need(liblzma-dev find_file NAMES lzma.h)
need(libzstd-dev find_file NAMES zstd.h)
need(nettle-dev find_file NAMES nettle/aes.h)
need(zlib1g-dev find_file NAMES zlib.h)
if(CELLFUSE_TESTS)
  need(libgtest-dev find_file NAMES gtest/gtest.h)
endif()

if(CELLFUSE_PYTHON AND CMAKE_CXX_COMPILER)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter
               OPTIONAL_COMPONENTS Development.Module ${SKBUILD_SABI_COMPONENT})
  if(NOT Python_Development.Module_FOUND)
    list(APPEND missing_packages python3-dev)
  endif()
endif()

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  # CMake does not wrap a line that starts with a space.
  message(FATAL_ERROR "cellfuse needs system packages that are missing. On Debian or Ubuntu:\n"
                      " sudo apt-get install ${missing_packages}\n")
endif()
