#pragma once

#include "cellfuse/report.h"
#include "targets/tflite/kernels.h"

namespace cellfuse::tflite_writer {

/// Of a program whose file has this many bytes.
Footprint footprintOf(const Program& program, size_t bytes, Runtime runtime);

}  // namespace cellfuse::tflite_writer
