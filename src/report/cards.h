#pragma once

#include "cellfuse/report.h"
#include "report/markup.h"

// The parts of the page that describe one layer or one diagnostic.

namespace cellfuse::report {

/// A name from the model.
Markup nameOf(std::string_view name);

/// What was found, where, and what would fix it. `tone` is the class that colours it.
Markup noteOf(const Diagnostic& diagnostic, std::string_view heading, std::string_view tone,
              std::string_view advice);

/// The equations, sizes, error or refusal of the layer at `position`.
Markup cardOf(const Report& report, size_t position, bool isOpen);

}  // namespace cellfuse::report
