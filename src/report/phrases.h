#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cellfuse/report.h"

// The words that the summary and the page share. None of them is escaped.

namespace cellfuse::report {

// In characters. Only the JSON has a longer name or message whole.
constexpr size_t kLongestName = 300;
constexpr size_t kLongestLine = 4000;

constexpr std::string_view kFasterUnfused =
    "LiteRT runs a layer of this size faster with --no-fuse";

/// `text` with "…" for as much of its middle as makes it `most` characters long.
std::string shortened(std::string_view text, size_t most);

/// "1 node", "12,000 nodes"
std::string counted(int64_t count, std::string_view noun);
/// "12,000"
std::string grouped(int64_t number);

/// "f32[T,B,40]", "sequence of f32[?]"; empty if it is neither a tensor nor made of them.
std::string typeOf(const TensorInfo& tensor);
/// "LSTM 40 -> 128", with as much of it as is known.
std::string cellOf(const Layer& layer);
/// "BiLSTM 40 → 128", "Recurrent layer" or "Loop"
std::string titleOf(const Layer& layer);
/// A recurrent layer that is not one operator in the result.
bool isUnfused(const Layer& layer);
/// "stays a loop", "is unrolled" or "stays as it is", for a layer that is not fused.
std::string_view fateOf(const Layer& layer, bool isUnrolled);
/// "2 of 3 recurrent layers fused"
std::string tallyOf(const std::vector<Layer>& layers);
/// "opset 17", "TFLite" or "TFLite Micro"
std::string resultFormatOf(const Report& report);

/// "ADD (2), WHILE"
std::string operatorsOf(const Footprint& footprint);

/// "the whole model against its source: error 1.2e-07".
std::string checkOf(const ModelCheck& check);

}  // namespace cellfuse::report
