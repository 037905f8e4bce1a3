#pragma once

#include "ops/view.h"

namespace cellfuse::op {

/// QuantizeLinear and DequantizeLinear.
template <class Site>
struct Quantize {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto scale() const { return site.operand(1); }
  auto zeroPoint() const { return site.operand(2); }
  int64_t blockSize() const { return site.attrs().getInt("block_size"); }
  DType outputType(DType otherwise) const {
    const DType stated = dtypeOf(site.attrs(), "output_dtype", DType::Unknown);
    return stated == DType::Unknown ? otherwise : stated;
  }
};

/// MatMulInteger and ConvInteger.
template <class Site>
struct IntegerProduct {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto weights() const { return site.operand(1); }
  auto zeroOfX() const { return site.operand(2); }
  auto zeroOfWeights() const { return site.operand(3); }
};

}  // namespace cellfuse::op
