#pragma once

#include <string>
#include <string_view>

namespace cellfuse::report {

/// The rules for the element of class "cellfuse-report", and for nothing outside it.
std::string reportStyle();
/// The rules for a page that holds only that element.
std::string_view pageStyle();

}  // namespace cellfuse::report
