#include "ops/trial.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "graph_text.h"
#include "ir/indexing.h"

namespace cellfuse::testing {
namespace {

constexpr int kDraws = 6;

std::string textOf(const AxisExample& example, int64_t open) {
  std::string node = example.node;
  std::string inputs;
  int count = 0;
  for (size_t at = node.find('%'); at != std::string::npos; at = node.find('%', at + 1)) {
    const size_t first = node.find('[', at) + 1;
    const size_t end = node.find(']', at);
    std::istringstream list(node.substr(first, end - first));
    std::string sizes;
    for (std::string size; std::getline(list, size, ',');)
      sizes += (sizes.empty() ? "" : ",") + (size == std::to_string(open) ? "N" : size);
    const std::string name = fmt::format("%x{}", count++);
    inputs += fmt::format("{}{}: {}{}]", inputs.empty() ? "" : ", ", name,
                          node.substr(at + 1, first - at - 1), sizes);
    node.replace(at, end + 1 - at, name);
  }
  std::string results = "%y0";
  for (int i = 1; i < example.results; ++i) results += fmt::format(", %y{}", i);
  return fmt::format("graph({0}) {{ {1} = {2} return {1} }}", inputs, results, node);
}

bool areSame(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

}  // namespace

Trial::Trial(const AxisExample& example, int64_t open, int64_t present)
    : text_(textOf(example, open)), graph_(graphOf(text_)), node_(graph_->body().front()) {
  for (const Value* operand : node_->operands()) {
    if (!operand || operand->constant()) {
      operands_.push_back(operand ? *operand->constant() : Tensor());
      continue;
    }
    Ints dims;
    for (const Dim& size : operand->shape().dims()) {
      hasOpenSize_ |= !size.isConstant();
      dims.push_back(size.isConstant() ? size.value() : present);
    }
    operands_.push_back(Tensor::zeros(operand->dtype(), dims));
  }
  if (hasOpenSize_) text_ += fmt::format(" with N = {}", present);
  // Every draw must run, so the largest indices and lengths are tried first.
  Tensors largest = operands_;
  for (int i = 0; i < node_->operandCount(); ++i)
    if (node_->operand(i) && !node_->operand(i)->constant())
      largest[i] = Tensor::filled(largest[i].dtype(), largest[i].dims(), 2);
  drawInputs(operands_);
  results_ = run(largest);
  if (results_) results_ = run(operands_);
}

double Trial::draw(DType dtype) {
  if (!isFloat(dtype)) return static_cast<double>(random_() % (dtype == DType::Bool ? 2 : 3));
  if ((node_->is(Op::IsInf) || node_->is(Op::IsNaN)) && random_() % 2 == 0)
    return node_->is(Op::IsInf) ? HUGE_VAL : NAN;
  return (static_cast<double>(random_() % 4000) + 0.5) / 1000 - 2;
}

void Trial::drawInputs(Tensors& operands) {
  for (int i = 0; i < node_->operandCount(); ++i) {
    if (!node_->operand(i) || node_->operand(i)->constant()) continue;
    Tensor& x = operands[i] = Tensor::zeros(operands[i].dtype(), operands[i].dims());
    for (int64_t k = 0; k < x.size(); ++k) x.setDouble(k, draw(x.dtype()));
  }
}

Result<Tensors> Trial::run(const Tensors& operands) const {
  std::vector<const Tensor*> present;
  for (int i = 0; i < node_->operandCount(); ++i)
    present.push_back(node_->operand(i) ? &operands[i] : nullptr);
  return evaluate(node_->op(), node_->attrs(), present, node_->resultCount(), {.isFolding = false});
}

Changes Trial::changesOf(int result, int operand, int axis, int64_t position) {
  Changes changes((*results_)[result].rank());
  Tensors operands = operands_;
  for (int round = 0; round < kDraws; ++round) {
    drawInputs(operands);
    const Tensor before = (*run(operands))[result];
    Tensors others = operands;
    std::vector<double> numbers = operands[operand].toDoubles();
    Tensor& x = others[operand];
    for (int64_t i = 0; i < x.size(); ++i)
      if (positionAlong(x, axis, i) == position) numbers[i] = draw(x.dtype());
    x = Tensor::fromDoubles(x.dtype(), x.dims(), numbers);
    const Tensor after = (*run(others))[result];
    for (int64_t i = 0; i < after.size(); ++i)
      if (!areSame(before.doubleAt(i), after.doubleAt(i)))
        for (int own = 0; own < after.rank(); ++own)
          changes[own].insert(positionAlong(after, own, i));
  }
  return changes;
}

Ints Trial::shuffled(int64_t count) {
  Ints order = countingFrom(0, count);
  for (int64_t i = 1; i < count; ++i) std::swap(order[i], order[random_() % i]);
  return order;
}

std::vector<Trial>& trials() {
  static std::vector<Trial> all = [] {
    std::vector<Trial> list;
    for (const AxisExample& example : axisExamples()) {
      const Trial& written = list.emplace_back(example);
      if (!written.results())
        throw std::invalid_argument(written.text() + ": " + written.results().error().message);
      Positions sizes;
      for (const Value* input : written.graph().body().arguments())
        for (const Dim& size : input->shape().dims()) sizes.insert(size.value());
      for (const int64_t size : sizes)
        for (const int64_t present : Positions{size, size + 1, 1})
          if (!list.emplace_back(example, size, present).results()) list.pop_back();
    }
    return list;
  }();
  return all;
}

int64_t positionAlong(const Tensor& tensor, int axis, int64_t index) {
  for (int inner = tensor.rank() - 1; inner > axis; --inner) index /= tensor.dim(inner);
  return index % tensor.dim(axis);
}

bool areClose(const Tensor& a, const Tensor& b) {
  const auto isClose = [](double x, double y) {
    return areSame(x, y) || std::abs(x - y) <= 1e-5 * (1 + std::abs(x));
  };
  return a.dtype() == b.dtype() && a.dims() == b.dims() &&
         std::ranges::equal(a.toDoubles(), b.toDoubles(), isClose);
}

}  // namespace cellfuse::testing
