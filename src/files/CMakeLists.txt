# The shared libarchive would load libxml2 and ICU at each start.
find_library(ARCHIVE_LIBRARY libarchive.a REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)

cellfuse_component(files USES
  cellfuse_support "${ARCHIVE_LIBRARY}" bz2 lz4 lzma nettle z zstd "${ISAL_LIBRARY}")
