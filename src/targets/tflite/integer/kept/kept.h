#pragma once

#include "files/mapped_file.h"
#include "targets/target.h"

// A TFLite source that computes with integers. Its ranges were measured on samples that we lack,
// and any other operators would round differently. So the result has the source's own.

namespace cellfuse::tflite_writer::integer {

/// Whether an operator of the TFLite file computes quantised results.
bool hasIntegerKernels(const SharedBytes& file);

/// Refuses the options that need other operators than the source's.
Status checkOptionsForKept(const Options& options);

/// Corrects what was found out about the layers of the model's float form.
void describeKeptLayers(std::vector<Layer>& layers);

/// Writes the model with the interface that `options` ask for. `report` describes the conversion of
/// its float form, and is corrected.
Status writeKept(const SharedBytes& file, const Options& options,
                 const targets::Destination& destination, Report& report);

}  // namespace cellfuse::tflite_writer::integer
