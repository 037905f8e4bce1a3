// The passes of an FFT. lower/fourier.cc brings every transform to the one that is emitted here.

#include <cmath>
#include <numbers>

#include "ops/views.h"
#include "targets/c/emit/emitter.h"
#include "targets/c/lower/lower.h"

namespace cellfuse::c_writer {
namespace {

// As cf_pass in kernels/fourier.h describes it.
Tensor twiddlesOf(int64_t radix, int64_t count) {
  const auto angle = [](int64_t part, int64_t whole) {
    return -2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole);
  };
  std::vector<double> table;
  for (int64_t k = 0; k < radix; ++k)
    table.insert(table.end(), {std::cos(angle(k, radix)), std::sin(angle(k, radix))});
  for (int64_t j = 1; j < radix; ++j) {
    for (int64_t i = 0; i < count; ++i) table.push_back(std::cos(angle(i * j, radix * count)));
    for (int64_t i = 0; i < count; ++i) table.push_back(std::sin(angle(i * j, radix * count)));
  }
  return Tensor::fromDoubles(DType::F32, {std::ssize(table)}, table);
}

}  // namespace

Arrays emitFourier(Emitter& e, const Node& node) {
  if (!node.is(Op::DFT) || !node.attrs().has(lowering::kPrimitiveMark)) return {};
  Array planes = e(node.operand(0)).permuted({0, 2, 1});
  if (!planes.isStored() || !planes.stride(2).is(1)) planes = e.copy(planes);
  const int64_t length = planes.sizes()[2].value();
  const Array result = e.allocate(DType::F32, planes.sizes());
  const Dim row = e.beginLoop(planes.sizes()[0]);
  Array x = planes.picked(0, row);
  int64_t stride = 1;
  for (const int64_t radix : radicesOf(length)) {
    const int64_t count = length / stride / radix;
    const Array y =
        count == 1 ? result.picked(0, row) : e.allocate(DType::F32, {2, length + kPanel});
    const Array table = e.table(twiddlesOf(radix, count));
    e.call("cf_fourier_pass",
           {e.text(radix), e.text(count), e.text(stride), e.address(table), e.address(x),
            e.text(x.stride(0)), e.address(y), e.text(y.stride(0))},
           {table, x}, {y});
    x = y;
    stride *= radix;
  }
  e.end();
  return {result.permuted({0, 2, 1})};
}

}  // namespace cellfuse::c_writer
