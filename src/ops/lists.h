#pragma once

#include "ops/view.h"

namespace cellfuse::op {

/// cf.ListNew and SequenceEmpty.
template <class Site>
struct ListNew {
  const Site& site;
  auto size() const { return site.operand(0); }
  auto entryShape() const { return site.operand(1); }
  DType dtype() const { return dtypeOf(site.attrs(), "dtype", DType::F32); }
};

template <class Site>
struct ListSet {
  const Site& site;
  auto list() const { return site.operand(0); }
  auto index() const { return site.operand(1); }
  auto entry() const { return site.operand(2); }
  bool grows() const { return site.attrs().getInt("grow") != 0; }
};

template <class Site>
struct SequenceInsert {
  const Site& site;
  auto list() const { return site.operand(0); }
  auto entry() const { return site.operand(1); }
  auto position() const { return site.operand(2); }
};

template <class Site>
struct SplitToSequence {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto sizes() const { return site.operand(1); }
  bool keepsAxis() const { return site.attrs().getInt("keepdims", 1) != 0; }
  /// Whether it makes one entry of each position. ONNX Runtime then heeds keepdims even if the
  /// size 1 is given, and PyTorch's unbind relies on that.
  bool makesSlices() const {
    return !sizes() || (sizes()->rank() == 0 && constantInts(sizes()) == Ints{1});
  }
};

/// ConcatFromSequence and cf.ListStack.
template <class Site>
struct JoinList {
  const Site& site;
  bool addsAxis() const {
    return site.op() == Op::ListStack || site.attrs().getInt("new_axis") != 0;
  }
};

}  // namespace cellfuse::op
