#pragma once

#include <string>
#include <vector>

namespace cellfuse::testing {

/// One node in the IR's text form, in which "%f32[2,3]" stands for an input of that type. Integer
/// inputs hold 0, 1 and 2.
struct AxisExample {
  std::string node;
  int results = 1;
};

const std::vector<AxisExample>& axisExamples();

}  // namespace cellfuse::testing
