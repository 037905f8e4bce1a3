#pragma once

#include <string>
#include <string_view>

#include "cellfuse/layer.h"

namespace cellfuse::report {

/// The rules for the element of class "cellfuse-report", and for nothing outside it.
std::string reportStyle();
/// The rules for a page that holds only that element.
std::string_view pageStyle();

/// The class that colours a layer by what became of it.
std::string_view toneOf(const Layer& layer);

}  // namespace cellfuse::report
