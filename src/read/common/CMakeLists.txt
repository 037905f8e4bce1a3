set(generated "${CMAKE_BINARY_DIR}/generated")
set(schema read/common/tensorflow/schema/messages)
add_custom_command(
  OUTPUT "${generated}/${schema}.pb.cc" "${generated}/${schema}.pb.h"
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${generated}"
  COMMAND protobuf::protoc "-I${PROJECT_SOURCE_DIR}/src" "--cpp_out=${generated}" "${schema}.proto"
  DEPENDS tensorflow/schema/messages.proto)
add_library(cellfuse_tensorflow_schema STATIC "${generated}/${schema}.pb.cc")
target_include_directories(cellfuse_tensorflow_schema SYSTEM PUBLIC "${generated}")
target_link_libraries(cellfuse_tensorflow_schema PUBLIC protobuf::libprotobuf)

cellfuse_component(read_common USES
  cellfuse_rewrite cellfuse_ops cellfuse_ir cellfuse_files cellfuse_support cellfuse_tensorflow_schema)
