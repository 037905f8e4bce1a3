#pragma once

#include "cellfuse/report.h"
#include "ops/interpreter.h"

namespace cellfuse::quantize {

/// Runs a model and its quantised twin on generated inputs. Gives the largest difference at an
/// output, as a share of that output's largest value; for an output of indices or flags, the share
/// of them that differ. Nothing if they cannot be run. `round` sees each result of the twin.
std::optional<double> modelError(const Graph& exact, const Graph& rough,
                                 const Interpreter::Observer& round = {});

/// The warning that the report's errors call for, if they are large.
std::optional<Warning> warningOfError(const Report& report);

}  // namespace cellfuse::quantize
