#include "ops/random.h"

#include <bit>
#include <random>

#include "ops/definition.h"

namespace cellfuse::ops {
namespace {

// The numbers follow the distribution, but are no runtime's sequence.
Tensors draw(const Call& call) {
  const op::Random given(call);
  const Ints dims = given.like() ? given.like()->dims() : given.shape();
  Doubles numbers(call.allocate(DType::F64, dims).size());
  std::mt19937_64 engine(std::bit_cast<uint64_t>(call.budget.operations));
  std::normal_distribution<double> normal;
  std::uniform_real_distribution<double> uniform;
  const bool isNormal = call.op() == Op::RandomNormal || call.op() == Op::RandomNormalLike;
  const double scale = isNormal ? given.scale() : given.high() - given.low();
  const double offset = isNormal ? given.mean() : given.low();
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    numbers[i] = (isNormal ? normal(engine) : uniform(engine)) * scale + offset;
    if (call.op() == Op::Bernoulli)
      numbers[i] = numbers[i] < floats(given.like()).doubleAt(i) ? 1 : 0;
  }
  return {call.make(given.dtype(), dims, numbers)};
}

Tensors dropout(const Call& call) {
  const op::Dropout given(call);
  const Tensor& x = floats(given.x());
  const double kept = !given.mayTrain() ? 1 : 1 - (given.ratio() ? number(given.ratio()) : 0.5);
  const Tensor share = Tensor::filled(x.dtype(), x.dims(), kept);
  const Tensor mask = call.run(Op::Bernoulli, {&share});
  const Tensor scales = call.run(Op::Div, {&mask, &share});
  return {call.run(Op::Mul, {&x, &scales}), mask.cast(DType::Bool)};
}

}  // namespace

void defineRandom(Definitions& table) {
  using enum Op;
  table.add({Bernoulli, RandomNormal, RandomNormalLike, RandomUniform, RandomUniformLike},
            {.traits = kRandom | kNeverFolded, .kernel = draw});
  table.add({Multinomial}, {kRandom});
  table.add({Dropout}, {.traits = kNeverFolded, .kernel = dropout});
}

}  // namespace cellfuse::ops
