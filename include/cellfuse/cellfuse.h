#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cellfuse/options.h"
#include "cellfuse/report.h"

// Converts recurrent networks to ONNX, TFLite or C, with each LSTM, GRU and RNN fused.
// A failure is reported in Report::error, not thrown.

namespace cellfuse {

/// Converts the model at `modelPath`, whose format is told from its content. The result appears at
/// `outputPath` whole or not at all.
Report convert(const std::string& modelPath, const std::string& outputPath,
               const Options& options = {});

/// What convert() would report, without writing anything.
Report inspect(const std::string& modelPath, const Options& options = {});

/// One kind of thing that a reader converts.
struct SupportedSet {
  std::string key;  ///< "tensorflow", "keras", ...
  std::string title;
  std::vector<std::string> names;  ///< Sorted.
};

/// From the readers' own tables.
std::vector<SupportedSet> supportedSets();

std::string_view version();

}  // namespace cellfuse
