find_package(Snappy REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)

cellfuse_component(read_tensorflow USES
  cellfuse_read_common cellfuse_rewrite cellfuse_ops cellfuse_ir cellfuse_files cellfuse_support
  cellfuse_tensorflow_schema Snappy::snappy "${ISAL_LIBRARY}")
