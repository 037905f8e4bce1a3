#include "ops/infer/validate.h"

#include <gtest/gtest.h>

#include "ir/text/parse.h"

namespace cellfuse {
namespace {

bool isValid(std::string_view call) {
  const auto graph = parseGraph(fmt::format(
      "graph(%x: f32[T,B,4], %mask: bool[T,B], %n: i64[B]) {{\n%y = {}\nreturn %y\n}}", call));
  EXPECT_TRUE(graph) << call;
  return graph && inferAndValidate(**graph);
}

TEST(Validate, OwnOperatorsNeedTheirOperandsTypes) {
  for (const char* call : {"cf.Hold(%x, %mask)", "cf.Flip(%x) {axis = 2}",
                           "cf.LengthMask(%n, i64[] [3])", "cf.ListFromTensor(%x)"})
    EXPECT_TRUE(isValid(call)) << call;
  for (const char* call : {"cf.Hold(%n, i64[1] [0])", "cf.Hold(%x, %n)", "cf.Flip(%x) {axis = 3}",
                           "cf.LengthMask(%mask, i64[] [3])", "cf.ListStack(%x)"})
    EXPECT_FALSE(isValid(call)) << call;
}

}  // namespace
}  // namespace cellfuse
