#include "targets/c/emit/emitter.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ops/traits.h"
#include "support/limits.h"
#include "targets/lower/obstacles.h"

namespace cellfuse::c_writer {
namespace {

// Compilers need about a minute for so many.
constexpr size_t kMostSteps = 20'000;
// A longer formula would run out of registers.
constexpr size_t kLongestFormula = 64;

bool isPlainTensor(const Value* value) {
  return !value || (value->type().isTensor() && value->rank() >= 0 && isNumeric(value->dtype()) &&
                    value->dtype() != DType::BF16);
}

// Bit for bit, so that zeros keep their signs.
bool isUniform(const Tensor& tensor) {
  const std::string_view bytes = tensor.bytes();
  const size_t element = byteSizeOf(tensor.dtype(), 1);
  return !bytes.empty() && bytes.substr(element) == bytes.substr(0, bytes.size() - element);
}

BufferIds buffersOf(const Arrays& arrays) {
  BufferIds ids;
  for (const Array& array : arrays) ids.push_back(array.result().buffer);
  return ids;
}

}  // namespace

std::vector<const Node*> readersOf(const Value* value) {
  std::vector<const Node*> readers;
  for (const Use& use : value->uses())
    if (!use.user->is(Op::Shape)) readers.push_back(use.user);
  return readers;
}

void Emitter::findChains(const Region& region) {
  for (const Node* node = region.terminator().previous(); node; node = node->previous()) {
    if (!isElementwise(node->op())) continue;
    std::set<const Value*> ends;
    for (const Node* reader : readersOf(node->result())) {
      const bool continues = isElementwise(reader->op()) && reader->parent() == &region;
      ends.insert(continues ? chainEnds_.at(reader->result()) : node->result());
    }
    chainEnds_[node->result()] = ends.size() == 1 ? *ends.begin() : node->result();
  }
}

// It does where it will be computed only once.
bool Emitter::staysFormula(const Value* value) const {
  if (const auto end = chainEnds_.find(value); end != chainEnds_.end() && end->second != value)
    return true;
  const std::vector<const Node*> readers = readersOf(value);
  // Before it is transposed, an activation can still join its product.
  const auto suits = [&](const Node* reader) {
    return reader->parent() == value->region() && !reader->is(Op::Transpose);
  };
  return readers.empty() || (readers.size() == 1 && suits(readers[0]));
}

void Emitter::emit(const Region& region) {
  findChains(region);
  for (const Node* node : region.nodes())
    if (node->isUsed()) emit(*node);
}

void Emitter::emit(const Node& node) {
  loc_ = node.loc();
  Arrays results;
  const auto isPlainOrUnused = [](const Value* x) { return !x->isUsed() || isPlainTensor(x); };
  if (std::ranges::all_of(node.operands(), isPlainTensor) &&
      std::ranges::all_of(node.results(), isPlainOrUnused))
    for (const auto emitKind : {emitArithmetic, emitMovement, emitIndexing, emitProduct,
                                emitWindows, emitFourier, emitCell, emitControlFlow})
      if (results.empty()) results = emitKind(*this, node);
  loc_ = node.loc();
  for (const Value* value : node.results()) {
    if (!value->isUsed()) continue;
    if (value->index() >= std::ssize(results))
      throw Refused(lowering::refuseNodes(node.graph(), {&node}, "The C kernels"));
    Array& result = results[value->index()];
    CF_ASSERT(result.rank() == value->rank());
    for (int axis = 0; const Dim& size : withShortProduct(result.sizes())) {
      if (size != result.sizes()[axis]) result = result.sliced(axis, 0, size);
      ++axis;
    }
    const bool stays = staysFormula(value) && result.instructions().size() < kLongestFormula;
    bind(value, stays ? result : trivial(result));
  }
  followNumbers(node);
}

Array Emitter::operator()(const Value* value) {
  const Tensor* tensor = value->constant();
  if (!tensor || arrays_.contains(value)) return arrays_.at(value);
  if (!isUniform(*tensor)) return arrays_[value] = table(*tensor);
  return arrays_[value] = Array::filled(tensor->reshaped({tensor->size()}).rows(0, 1).reshaped({}),
                                        value->shape().dims());
}

void Emitter::bind(const Value* value, const Array& array) {
  Array& bound = arrays_[value] = array;
  for (int axis = 0; axis < std::min(array.rank(), value->rank()); ++axis) {
    const Dim theirs = value->shape()[axis];
    const Dim& ours = array.sizes()[axis];
    // Inference may know a number where the emitter has only a formula.
    if (theirs.isConstant() && !ours.isConstant()) bound = withSize(bound, axis, theirs);
    define(theirs, ours);
  }
}

void Emitter::add(Step::Kind kind, std::string text, const Arrays& reads, const Arrays& writes) {
  if (program_.steps.size() >= kMostSteps)
    throw Refused(
        refuse(Reason::Limit, loc_, "the C code would have more than {} steps", kMostSteps));
  program_.steps.push_back({kind, loc_, std::move(text), buffersOf(reads), buffersOf(writes)});
}

void Emitter::call(std::string_view kernel, const Strings& arguments, const Arrays& reads,
                   const Arrays& writes) {
  add(Step::Kind::Call, fmt::format("{}({});", kernel, fmt::join(arguments, ", ")), reads, writes);
}

void Emitter::addNest(Nest nest) {
  add(Step::Kind::Nest, {});
  Step& step = program_.steps.back();
  const std::vector<bool> isComputed = nest.computed();
  for (size_t i = 0; const Instruction& instruction : nest.assignment.instructions())
    if (isComputed[i++] && instruction.buffer != kNoBuffer &&
        std::ranges::count(step.reads, instruction.buffer) == 0)
      step.reads.push_back(instruction.buffer);
  step.writes = {nest.target().buffer};
  step.nest = std::move(nest);
}

std::string Emitter::address(const Array& x) {
  CF_ASSERT(x.isStored());
  const std::string& name = program_.buffers[x.result().buffer].name;
  const Dim& offset = x.result().address.offset;
  return offset.is(0) ? name : fmt::format("{} + {}", name, sizes().factorText(offset));
}

Dim Emitter::beginLoop(const Dim& count) {
  const Dim counter = sizes().addCounter(count, loc_);
  add(Step::Kind::Loop,
      fmt::format("for (cf_size {0} = 0; {0} < {1}; ++{0})", text(counter), text(count)));
  return counter;
}

std::vector<Step> Emitter::block(const std::function<void()>& emitBlock) {
  const std::map<std::string, Dim> meanings = meanings_;
  const std::set<std::string> checked = checked_;
  const Location loc = loc_;
  const auto first = std::ssize(program_.steps);
  ++depth_;
  emitBlock();
  --depth_;
  meanings_ = meanings;
  checked_ = checked;
  loc_ = loc;
  std::vector<Step> steps(std::make_move_iterator(program_.steps.begin() + first),
                          std::make_move_iterator(program_.steps.end()));
  program_.steps.resize(first);
  return steps;
}

void Emitter::append(std::vector<Step> steps) {
  std::ranges::move(steps, std::back_inserter(program_.steps));
}

}  // namespace cellfuse::c_writer
