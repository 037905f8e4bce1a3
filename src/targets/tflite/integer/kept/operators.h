#pragma once

#include "read/tflite/model.h"
#include "targets/tflite/program.h"

namespace cellfuse::tflite_writer::integer {

/// The subgraphs that `entries` run, theirs first and in that order. It has no signatures yet.
Program importProgram(const lite::Model& model, const std::vector<int>& entries);

/// Refuses what a Micro of March 2025 lacks or would misread.
Status checkKeptForMicro(const Program& program);

/// Why the source's operators do not do, with the ways out.
Refusal cannotKeepIntegers(const Location& where, const std::string& why);

}  // namespace cellfuse::tflite_writer::integer
