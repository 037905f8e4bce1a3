#pragma once

#include "cellfuse/report.h"
#include "report/markup.h"

namespace cellfuse::report {

struct Drawing {
  Markup svg;
  int width = 0;
};

/// `picture` is the report's `before` or its `after`.
Drawing draw(const Report& report, const Picture& picture, bool isResult);

/// What a picture counts: "layer" in a Keras file, and otherwise "node".
std::string_view unitOf(const Report& report, bool isResult);

}  // namespace cellfuse::report
