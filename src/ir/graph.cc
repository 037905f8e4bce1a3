#include "ir/graph.h"

#include <algorithm>
#include <unordered_map>

#include "ir/size_names.h"
#include "support/limits.h"

namespace cellfuse {
namespace {

// Room for many insertions between two nodes before they must be numbered again.
constexpr uint64_t kOrderGap = uint64_t{1} << 32;
constexpr uint64_t kOrderStep = uint64_t{1} << 16;

}  // namespace

struct Graph::Storage {
  std::vector<std::unique_ptr<Value>> values;
  std::unordered_multimap<size_t, Value*> constants;
  std::vector<std::unique_ptr<Node>> erased;
  std::vector<int64_t> nodeCounts = std::vector<int64_t>(kOpCount);
  uint32_t nextId = 0;
  bool closing = false;  // Everything goes at once, so use lists need no upkeep.
};

Node* Value::producer(Op op) const { return producer_ && producer_->is(op) ? producer_ : nullptr; }

Region* Value::region() const { return producer_ ? producer_->parent() : argumentOf_; }

void Value::replaceAllUsesWith(Value* other) {
  if (other == this) return;
  while (!uses_.empty()) uses_.back().user->setOperand(uses_.back().operand, other);
}

Node::Node(Graph& graph, Op op) : op_(op), graph_(&graph) {
  ++graph.storage_->nodeCounts[static_cast<size_t>(op)];
}

Node::~Node() {
  --graph_->storage_->nodeCounts[static_cast<size_t>(op_)];
  for (Value* result : results_) result->producer_ = nullptr;
}

std::string Node::opName() const {
  if (!foreign_) return std::string(nameOf(op_));
  return foreign_->domain.empty() ? foreign_->name : foreign_->domain + "." + foreign_->name;
}

void Node::setForeign(ForeignOp foreign) {
  foreign_ = std::make_unique<ForeignOp>(std::move(foreign));
}

void Node::dropUse(int index) {
  Value* value = operands_[index];
  if (!value) return;
  const Use moved = value->uses_.back();
  value->uses_[usePositions_[index]] = moved;
  moved.user->usePositions_[moved.operand] = usePositions_[index];
  value->uses_.pop_back();
  operands_[index] = nullptr;
}

void Node::setOperand(int index, Value* value) {
  if (index >= operandCount()) {
    operands_.resize(index + 1);
    usePositions_.resize(index + 1);
  }
  dropUse(index);
  if (!value) return;
  operands_[index] = value;
  usePositions_[index] = value->uses_.size();
  value->uses_.push_back({this, index});
}

void Node::setOperands(const Values& operands) {
  const Values wanted = operands;  // NOLINT(performance-*): `operands` may be this node's own.
  for (int i = 0; i < operandCount(); ++i) dropUse(i);
  operands_.clear();
  for (int i = 0; i < std::ssize(wanted); ++i) setOperand(i, wanted[i]);
}

void Node::dropAllOperands() {
  for (int i = 0; i < operandCount(); ++i) dropUse(i);
  operands_.clear();
  for (const auto& region : regions_) {
    for (Node* node = region->first_; node; node = node->next_) {
      node->dropAllOperands();
      node->parent_ = nullptr;
    }
  }
}

bool Node::isUsed() const { return std::ranges::any_of(results_, &Value::isUsed); }

bool Node::isBefore(const Node& other) const {
  CF_ASSERT(parent_ && parent_ == other.parent_);
  if (parent_->orderIsStale_) parent_->renumber();
  return order_ < other.order_;
}

void Node::moveBefore(Node& position) {
  CF_ASSERT(this != &position);
  parent_->unlink(this);
  position.parent_->link(this, position);
}

void Node::erase() {
  CF_ASSERT(!isErased() && !isUsed() && !is(Op::Yield));
  dropAllOperands();
  parent_->unlink(this);
  graph_->bury(this);
}

Region::Region(Graph& graph) : graph_(&graph), first_(new Node(graph, Op::Yield)), last_(first_) {
  last_->parent_ = this;
  last_->order_ = UINT64_MAX;
}

Region::~Region() {
  if (!graph_->storage_->closing)
    for (Node* node = first_; node; node = node->next_) node->dropAllOperands();
  while (first_) delete std::exchange(first_, first_->next_);
  for (Value* argument : arguments_) argument->argumentOf_ = nullptr;
}

Value* Region::addArgument(Type type, std::string name) {
  Value* argument = graph_->newValue();
  argument->argumentOf_ = this;
  argument->index_ = static_cast<int>(arguments_.size());
  argument->type_ = std::move(type);
  argument->name = std::move(name);
  return arguments_.emplace_back(argument);
}

Value* Region::insertArgument(int index, Type type) {
  Value* argument = addArgument(std::move(type));
  std::rotate(arguments_.begin() + index, arguments_.end() - 1, arguments_.end());
  for (; index < std::ssize(arguments_); ++index) arguments_[index]->index_ = index;
  return argument;
}

void Region::eraseArgument(int index) {
  CF_ASSERT(!argument(index)->isUsed());
  argument(index)->argumentOf_ = nullptr;
  arguments_.erase(arguments_.begin() + index);
  for (; index < std::ssize(arguments_); ++index) arguments_[index]->index_ = index;
}

std::vector<Node*> Region::nodes() const {
  std::vector<Node*> all;
  for (Node* node = first_; node != last_; node = node->next_) all.push_back(node);
  return all;
}

Node* Region::insert(Node& before, Op op, const Values& operands, int resultCount, Attributes attrs,
                     Regions regions) {
  CF_ASSERT(before.parent_ == this);
  auto* node = new Node(*graph_, op);
  link(node, before);
  node->setOperands(operands);
  node->attrs_ = std::move(attrs);
  node->regions_ = std::move(regions);
  for (const auto& region : node->regions_) region->owner_ = node;
  for (int i = 0; i < resultCount; ++i) {
    Value* result = node->results_.emplace_back(graph_->newValue());
    result->producer_ = node;
    result->index_ = i;
  }
  return node;
}

void Region::link(Node* node, Node& before) {
  node->parent_ = this;
  node->next_ = &before;
  node->previous_ = std::exchange(before.previous_, node);
  (node->previous_ ? node->previous_->next_ : first_) = node;

  const uint64_t low = node->previous_ ? node->previous_->order_ : 0;
  const uint64_t step = &before == last_ ? kOrderGap : kOrderStep;
  node->order_ = low + std::min(step, (before.order_ - low) / 2);
  orderIsStale_ |= node->order_ == low;
}

void Region::unlink(Node* node) {
  (node->previous_ ? node->previous_->next_ : first_) = node->next_;
  node->next_->previous_ = node->previous_;
  node->parent_ = nullptr;
  node->next_ = node->previous_ = nullptr;
}

void Region::renumber() {
  uint64_t order = 0;
  for (Node* node = first_; node != last_; node = node->next_) node->order_ = order += kOrderGap;
  orderIsStale_ = false;
}

Graph::Graph() : storage_(std::make_unique<Storage>()), body_(std::make_unique<Region>(*this)) {}

Graph::~Graph() {
  storage_->closing = true;
  body_.reset();
  storage_->erased.clear();
}

// Values keep their ids, after which unknown sizes are named.
void Graph::copyInto(Region& copy, const Region& source, std::vector<Value*>& byId) {
  const auto copyFacts = [&](const Value* from, Value* to) {
    to->id_ = from->id_;
    to->type_ = from->type_;
    to->contents_ = from->contents_;
    byId[from->id_] = to;
  };
  const auto copiesOf = [&](Values values) {
    for (Value*& value : values) {
      if (value && value->constant() && !byId[value->id_])
        copyFacts(value, constant(*value->constant()));
      if (value) value = byId[value->id_];
    }
    return values;
  };
  for (const Value* argument : source.arguments())
    copyFacts(argument, copy.addArgument({}, argument->name));
  for (const Node* node : source.nodes()) {
    Regions regions;
    for (const auto& region : node->regions())
      copyInto(*regions.emplace_back(std::make_unique<Region>(*this)), *region, byId);
    Node* twin = copy.insert(copy.terminator(), node->op(), copiesOf(node->operands()),
                             node->resultCount(), node->attrs(), std::move(regions));
    twin->setLoc(node->loc());
    if (node->foreign()) twin->setForeign(*node->foreign());
    for (const Value* result : node->results()) copyFacts(result, twin->result(result->index()));
  }
  copy.setResults(copiesOf(source.results()));
}

std::unique_ptr<Graph> Graph::clone() const {
  auto copy = std::make_unique<Graph>();
  std::vector<Value*> byId(storage_->nextId);
  copy->copyInto(copy->body(), body(), byId);
  copy->storage_->nextId = storage_->nextId;
  copy->inputs = inputs;
  copy->outputs = outputs;
  copy->opsets = opsets;
  return copy;
}

Value* Graph::addInput(std::string inputName, Type type) {
  Ints fixed;
  const Shape shape = unpinned(type.shape);
  for (const Dim& size : shape.dims())
    if (size.isConstant() && size.value() > 0) fixed.push_back(size.value());
  if (type.shape.rank() > limits::kMostAxes ||
      checkedElementCount(fixed).value_or(INT64_MAX) > limits::kMostElements)
    throw Refused(refuse(Reason::Limit, inputName,
                         "an input may have {} axes and {} elements at most", limits::kMostAxes,
                         limits::kMostElements));
  inputs.push_back({inputName, type});
  return body_->addArgument(std::move(type), std::move(inputName));
}

void Graph::addOutput(std::string outputName, Value* value) {
  body_->terminator().setOperand(static_cast<int>(outputs.size()), value);
  outputs.push_back({std::move(outputName), value->type()});
}

Value* Graph::constant(const Tensor& tensor) {
  const size_t hash = tensor.hash();
  for (auto [entry, end] = storage_->constants.equal_range(hash); entry != end; ++entry)
    if (*entry->second->constant() == tensor) return entry->second;

  Value* value = newValue();
  value->constant_ = tensor;
  value->type_ = Type::of(tensor);
  if (canHaveContents(value->type_)) {
    const Ints elements = tensor.toInts();
    value->contents_ = Dims(elements.begin(), elements.end());
  }
  storage_->constants.emplace(hash, value);
  return value;
}

Value* Graph::newValue() {
  if (storage_->values.size() == limits::kMostValues)
    throw Refused(refuse(Reason::Limit, {}, "the graph grows past {} values", limits::kMostValues));
  return storage_->values.emplace_back(new Value(storage_->nextId++)).get();
}

bool Graph::mayHave(Op op) const { return storage_->nodeCounts[static_cast<size_t>(op)] > 0; }

void Graph::bury(Node* node) { storage_->erased.emplace_back(node); }

void Graph::sweep() {
  storage_->erased.clear();
  std::erase_if(storage_->constants, [](const auto& entry) { return !entry.second->isUsed(); });
  std::erase_if(storage_->values, [](const auto& value) {
    return !value->producer() && !value->isArgument() && !value->isUsed();
  });
}

bool canHaveContents(const Type& type) {
  constexpr int64_t kMostElements = 32;
  const bool fitsInt64 = isInteger(type.dtype) && type.dtype != DType::U64;
  if (!type.isTensor() || (!fitsInt64 && type.dtype != DType::Bool)) return false;
  const Dim count = type.shape.elementCount();
  return count.isConstant() && count.value() >= 0 && count.value() <= kMostElements;
}

}  // namespace cellfuse
