# Only the preset "sanitize" builds these; the others list them for clang-tidy.
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(hdf5 REQUIRED IMPORTED_TARGET hdf5)

file(GLOB sources CONFIGURE_DEPENDS "*.cc")
add_library(cellfuse_fuzzing OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(cellfuse_fuzzing PRIVATE
  cellfuse_convert cellfuse_formats_tflite nlohmann_json::nlohmann_json PkgConfig::hdf5)
target_compile_definitions(cellfuse_fuzzing PRIVATE
  CELLFUSE_TFLITE_SCHEMA="${PROJECT_SOURCE_DIR}/src/formats/tflite/schema.fbs")

if(CELLFUSE_SANITIZE)
  # The mutators' own coverage is no news.
  target_compile_options(cellfuse_fuzzing PRIVATE
    -fno-sanitize=all -fno-sanitize-coverage=inline-8bit-counters,pc-table)
  add_executable(cellfuse-fuzz)
  target_link_libraries(cellfuse-fuzz PRIVATE cellfuse_fuzzing)
  target_link_options(cellfuse-fuzz PRIVATE -fsanitize=fuzzer)
endif()
