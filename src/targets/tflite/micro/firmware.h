#pragma once

#include <string>
#include <string_view>

#include "cellfuse/report.h"
#include "targets/tflite/program.h"

namespace cellfuse::tflite_writer {

/// Writes the flatbuffer `file` as an array, and a C++ header with all else that firmware needs to
/// run it. The names in both start with that of the source file.
Status writeFirmware(const Program& program, std::string_view file, const Footprint& footprint,
                     const std::string& sourcePath, const std::string& headerPath);

}  // namespace cellfuse::tflite_writer
