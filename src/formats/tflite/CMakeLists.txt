find_program(FLATC flatc REQUIRED)
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
find_library(FLATBUFFERS_LIBRARY flatbuffers REQUIRED)

set(generated "${CMAKE_BINARY_DIR}/generated")
add_custom_command(
  OUTPUT "${generated}/formats/tflite/schema_generated.h"
  COMMAND "${FLATC}" --cpp --scoped-enums --no-warnings -o "${generated}/formats/tflite"
          "${CMAKE_CURRENT_SOURCE_DIR}/schema.fbs"
  DEPENDS schema.fbs)

cellfuse_component(formats_tflite USES cellfuse_ir cellfuse_support)
target_sources(cellfuse_formats_tflite PRIVATE "${generated}/formats/tflite/schema_generated.h")
target_include_directories(cellfuse_formats_tflite SYSTEM PUBLIC
  "${generated}" "${FLATBUFFERS_INCLUDE_DIR}")
target_link_libraries(cellfuse_formats_tflite PUBLIC "${FLATBUFFERS_LIBRARY}")
