#include "support/result.h"

namespace cellfuse {

void failAssertion(const char* condition, const char* file, int line) {
  const std::string_view path = file;
  throw InternalError(
      fmt::format("{}:{}: `{}` does not hold", path.substr(path.rfind('/') + 1), line, condition));
}

std::string_view codeOf(Reason reason) {
  // clang-format off
  switch (reason) {
    case Reason::Usage:               return "usage";
    case Reason::Io:                  return "io";
    case Reason::UnknownFormat:       return "unknown-format";
    case Reason::MalformedModel:      return "malformed-model";
    case Reason::UnsupportedOperator: return "unsupported-operator";
    case Reason::UnsupportedFeature:  return "unsupported-feature";
    case Reason::UnknownTensor:       return "unknown-tensor";
    case Reason::AmbiguousInterface:  return "ambiguous-interface";
    case Reason::UnknownRank:         return "unknown-rank";
    case Reason::Opset:               return "opset";
    case Reason::Limit:               return "limit";
    case Reason::Internal:            return "internal";
    case Reason::DataDependentExit:   return "data-dependent-exit";
    case Reason::IrregularLoop:       return "irregular-loop";
    case Reason::NotACell:            return "not-a-cell";
    case Reason::VariableWeights:     return "variable-weights";
    case Reason::CellClip:            return "cell-clip";
    case Reason::Activation:          return "activation";
    case Reason::StateEscapes:        return "state-escapes";
    case Reason::Mask:                return "mask";
    case Reason::Precision:           return "precision";
    case Reason::CheckFailed:         return "check-failed";
    case Reason::CheckInconclusive:   return "check-inconclusive";
    case Reason::StateReset:          return "state-reset";
    case Reason::CellClipDropped:     return "cell-clip-dropped";
    case Reason::Dequantized:         return "dequantized";
    case Reason::LayerNorm:           return "layer-norm";
    case Reason::NoFusedOperator:     return "no-fused-operator";
    case Reason::BatchAssumed:        return "batch-assumed";
    case Reason::NotQuantized:        return "not-quantized";
    case Reason::LooksAhead:          return "looks-ahead";
    case Reason::SearchLimit:         return "search-limit";
    case Reason::Slower:              return "slower";
    case Reason::Stopped:             return "stopped";
    case Reason::LiveDropout:         return "live-dropout";
    case Reason::Calibration:         return "calibration";
    case Reason::NoFuse:              return "no-fuse";
    case Reason::Narrowed:            return "narrowed";
  }
  // clang-format on
  return "internal";
}

}  // namespace cellfuse
