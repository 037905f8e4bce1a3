#pragma once

#include "cellfuse/report.h"
#include "targets/tflite/program.h"

namespace cellfuse::tflite_writer {

/// Gives a stream for LiteRT the ports that `report` describes. LiteRT lets a caller resize a fixed
/// axis too, so where the operators hold for one length only, any other is made to fail.
void finishStreamPorts(Subgraph& stream, const Report& report);

}  // namespace cellfuse::tflite_writer
