find_package(BZip2 REQUIRED)
find_package(LibLZMA REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
# We need libarchive's tar reader alone. The shared library would load libxml2 and ICU at each start.
find_library(ARCHIVE_LIBRARY NAMES libarchive.a archive REQUIRED)

cellfuse_component(read_archive USES
  cellfuse_support "${ARCHIVE_LIBRARY}" PkgConfig::libzip BZip2::BZip2 LibLZMA::LibLZMA ZLIB::ZLIB)
