#pragma once

#include "targets/target.h"

// A TFLite source that computes with integers. Its ranges were measured on samples that we lack,
// and any other operators would round differently. So the result has the source's own.

namespace cellfuse::tflite_writer::integer {

/// Null unless `file` is such a source, in the part that `read` selects. Refuses the options that
/// need other operators. The copier keeps both references.
Result<std::unique_ptr<targets::Copier>> integerCopierFor(const SharedBytes& file,
                                                          const ReadOptions& read,
                                                          const Options& options, Report& report);

}  // namespace cellfuse::tflite_writer::integer
