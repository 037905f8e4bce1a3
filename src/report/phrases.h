#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cellfuse/report.h"

// The words that the summary and the page share. None of them is escaped.

namespace cellfuse::report {

/// "1 node", "12,000 nodes"
std::string counted(int64_t count, std::string_view noun);
/// "12,000"
std::string grouped(int64_t number);

/// "f32[T,B,40]", "sequence of f32[?]"; empty if it is neither a tensor nor made of them.
std::string typeOf(const TensorInfo& tensor);
/// "LSTM 40 -> 128", with as much of it as is known.
std::string cellOf(const Layer& layer, std::string_view arrow = "->");
/// "stays a loop", "is unrolled" or "stays as it is", for a layer that is not fused.
std::string_view fateOf(const Layer& layer, bool isUnrolled);
/// "2 of 3 recurrent layers fused"
std::string tallyOf(const std::vector<Layer>& layers);
/// "opset 17", "TFLite" or "TFLite Micro"
std::string resultFormatOf(const Report& report);

}  // namespace cellfuse::report
