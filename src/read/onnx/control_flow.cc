#include "read/onnx/control_flow.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "ir/indexing.h"

namespace cellfuse::onnx_reader {
namespace {

const onnx::GraphProto& subgraphOf(const onnx::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  CF_ASSERT(found != node.attribute().end());  // The schema requires it.
  return found->g();
}

void checkSignature(const Builder& b, const SourceNode& node, const onnx::GraphProto& graph,
                    int64_t inputs, int64_t outputs) {
  // Old models list a subgraph's initializers as further inputs.
  const bool inputsFit =
      graph.input_size() >= inputs && graph.input_size() <= inputs + graph.initializer_size();
  if (inputsFit && graph.output_size() == outputs) return;
  malformedAt(b.loc(), "{} needs a subgraph with {} inputs and {} outputs, but it has {} and {}",
              node.op, inputs, outputs, graph.input_size(), graph.output_size());
}

/// Sizes are left to inference, which runs when the body is complete.
Type rankOnly(const Value* value, int droppedAxes = 0) {
  const bool ranked = value->type().isTensor() && value->rank() >= droppedAxes;
  return {value->dtype(), ranked ? Shape::ofRank(value->rank() - droppedAxes) : Shape(),
          value->type().kind};
}

Value* asScalar(Builder& b, Value* value) { return value ? b.reshape(value, {}) : nullptr; }

Values addIf(Builder& b, const SourceNode& node, const onnx::NodeProto& proto,
             const InlineSubgraph& inlineSubgraph) {
  Regions branches;
  for (const char* name : {"then_branch", "else_branch"}) {
    const onnx::GraphProto& graph = subgraphOf(proto, name);
    checkSignature(b, node, graph, 0, node.resultCount);
    Region& branch = *branches.emplace_back(b.newRegion());
    Builder inner(branch, b.loc());
    branch.setResults(inlineSubgraph(inner, graph, {}));
  }
  return b.addIf(node.operands[0], std::move(branches[0]), std::move(branches[1]))->results();
}

Values addSequenceMap(Builder& b, const SourceNode& node, const onnx::GraphProto& graph,
                      const InlineSubgraph& inlineSubgraph) {
  checkSignature(b, node, graph, std::ssize(node.operands), node.resultCount);
  auto body = b.newRegion();
  for (const Value* operand : node.operands) body->addArgument({operand->dtype(), {}});
  Builder inner(*body, b.loc());
  body->setResults(inlineSubgraph(inner, graph, body->arguments()));
  return b.addWithBody(Op::SequenceMap, node.operands, node.resultCount, std::move(body))
      ->results();
}

using Step = std::function<Values(Builder&, const Values& arguments)>;

Values scanWith(Builder& b, const Values& states, const Values& sequences, const Step& step) {
  auto body = b.newRegion();
  for (const Value* state : states) body->addArgument(rankOnly(state));
  for (const Value* sequence : sequences) body->addArgument(rankOnly(sequence, 1));
  Builder inner(*body, b.loc());
  body->setResults(step(inner, body->arguments()));
  return b.addScan(states, sequences, std::move(body))->results();
}

/// One entry for each of `count` sequences; zeros if the attribute is absent.
Ints perSequence(const Builder& b, const SourceNode& node, const char* name, size_t count) {
  Ints entries = node.attrs.getInts(name);
  if (entries.empty()) entries.resize(count);
  if (entries.size() != count)
    malformedAt(b.loc(), "{} has {} entries for {} sequences", name, entries.size(), count);
  return entries;
}

int scanAxis(const Builder& b, int64_t axis, int rank) {
  if (axis == 0) return 0;
  if (rank < 0)
    reject(
        refuse(Reason::UnknownRank, b.loc(), "Scan uses axis {} of a tensor of unknown rank", axis)
            .advise("give the shapes of the model's inputs with --shape"));
  if (const auto normalized = normalizeAxis(axis, rank)) return *normalized;
  malformedAt(b.loc(), "Scan uses axis {} of a tensor of rank {}", axis, rank);
}

Values scanAlongAxes(Builder& b, const SourceNode& node, const onnx::GraphProto& graph,
                     size_t stateCount, const Step& step) {
  const auto firstSequence = node.operands.begin() + static_cast<ptrdiff_t>(stateCount);
  Values sequences(firstSequence, node.operands.end());
  const size_t outputCount = node.resultCount - stateCount;
  const Ints inAxes = perSequence(b, node, "scan_input_axes", sequences.size());
  const Ints inFlips = perSequence(b, node, "scan_input_directions", sequences.size());
  const Ints outAxes = perSequence(b, node, "scan_output_axes", outputCount);
  const Ints outFlips = perSequence(b, node, "scan_output_directions", outputCount);

  for (size_t i = 0; i < sequences.size(); ++i) {
    const int axis = scanAxis(b, inAxes[i], sequences[i]->rank());
    if (axis != 0) sequences[i] = b.moveAxis(sequences[i], axis, 0);
    if (inFlips[i] != 0) sequences[i] = b.flip(sequences[i], 0);
  }
  Values results = scanWith(b, {node.operands.begin(), firstSequence}, sequences, step);
  for (size_t i = 0; i < outputCount; ++i) {
    Value*& result = results[stateCount + i];
    int rank = result->rank();
    const auto& declared = graph.output(static_cast<int>(stateCount + i)).type().tensor_type();
    // A wrong declaration makes the Transpose fail, not compute something else.
    if (rank < 0 && declared.has_shape()) rank = declared.shape().dim_size() + 1;
    const int axis = scanAxis(b, outAxes[i], rank);
    if (outFlips[i] != 0) result = b.flip(result, 0);
    if (axis != 0) result = b.transpose(result, movingAxis(rank, 0, axis));
  }
  return results;
}

/// Appends zeros to axis 0 until it has `length` entries.
Value* paddedTo(Builder& b, Value* x, Value* length) {
  Value* missing = b.add(Op::Sub, {length, b.sizeOf(x, 0)});
  Value* entry = b.slice(b.shapeOf(x), 0, 1, std::numeric_limits<int64_t>::max());
  Value* zeros = b.fill(b.shapeFrom({missing, entry}), DType::F32, 0);
  return b.concat({x, b.add(Op::CastLike, {zeros, x})}, 0);
}

// Scan-8 has a batch axis in front of everything, and optional lengths: a Scan over the rows.
Values scanBatched(Builder& b, const SourceNode& node, size_t stateCount, const Step& step) {
  Value* lengths = node.operands[0];
  Values batched(node.operands.begin() + 1, node.operands.end());
  const size_t sequenceCount = batched.size() - stateCount;
  const Ints flips = perSequence(b, node, "directions", sequenceCount);
  if (lengths) batched.push_back(lengths);

  return scanWith(b, {}, batched, [&](Builder& inner, const Values& row) {
    Values sequences;
    for (size_t i = 0; i < sequenceCount; ++i) {
      Value* sequence = row[stateCount + i];
      if (lengths) sequence = inner.sliceBetween(sequence, 0, inner.intScalar(0), row.back());
      sequences.push_back(flips[i] != 0 ? inner.flip(sequence, 0) : sequence);
    }
    const Values states(row.begin(), row.begin() + static_cast<ptrdiff_t>(stateCount));
    Values results = scanWith(inner, states, sequences, step);
    for (size_t i = stateCount; lengths && i < results.size(); ++i)
      results[i] = paddedTo(inner, results[i], inner.sizeOf(row[stateCount], 0));
    return results;
  });
}

Values addScan(Builder& b, const SourceNode& node, const onnx::GraphProto& graph,
               const InlineSubgraph& inlineSubgraph) {
  const bool batched = node.opset < 9;
  const int64_t operands = std::ssize(node.operands) - (batched ? 1 : 0);
  const int64_t sequences = node.attrs.getInt("num_scan_inputs");
  if (sequences < 1 || sequences > operands || node.resultCount < operands - sequences)
    malformedAt(b.loc(), "num_scan_inputs is {}, which does not fit {} inputs and {} outputs",
                sequences, operands, node.resultCount);
  checkSignature(b, node, graph, operands, node.resultCount);
  const Step step = [&](Builder& inner, const Values& arguments) {
    return inlineSubgraph(inner, graph, arguments);
  };
  const auto stateCount = static_cast<size_t>(operands - sequences);
  return batched ? scanBatched(b, node, stateCount, step)
                 : scanAlongAxes(b, node, graph, stateCount, step);
}

Node* buildLoop(Builder& b, const Values& operands, const onnx::GraphProto& graph, bool stableRanks,
                const InlineSubgraph& inlineSubgraph) {
  auto body = b.newRegion();
  Builder inner(*body, b.loc());
  Values inputs;
  // The counter and the condition are vectors of one element if the body declares them so.
  for (const DType dtype : {DType::I64, DType::Bool}) {
    const auto& declared = graph.input(static_cast<int>(inputs.size())).type().tensor_type();
    Value* argument = body->addArgument({dtype, Shape::scalar()});
    inputs.push_back(declared.shape().dim_size() == 1 ? inner.unsqueeze(argument, {0}) : argument);
  }
  for (size_t i = 2; i < operands.size(); ++i) {
    Type type = rankOnly(operands[i]);
    if (!stableRanks) type.shape = {};
    inputs.push_back(body->addArgument(type));
  }
  Values results = inlineSubgraph(inner, graph, inputs);
  results[0] = asScalar(inner, results[0]);
  body->setResults(results);
  return b.addWithBody(Op::Loop, operands, graph.output_size() - 1, std::move(body));
}

}  // namespace

Values ControlFlowReader::addLoop(Builder& b, const SourceNode& node, const onnx::GraphProto& body,
                                  const InlineSubgraph& inlineSubgraph) {
  Values operands = node.operands;
  operands.resize(std::max<size_t>(operands.size(), 2));
  if (node.resultCount < std::ssize(operands) - 2)
    malformedAt(b.loc(), "Loop has fewer outputs than states");
  checkSignature(b, node, body, std::ssize(operands), node.resultCount + 1);
  for (const int i : {0, 1}) operands[i] = asScalar(b, operands[i]);

  // Old operators in the body may need ranks to be upgraded well. Inference then shows whether
  // the states do keep theirs.
  Node* loop = buildLoop(b, operands, body, assumeStableRanks_, inlineSubgraph);
  const auto keptRank = [&](int i) {
    const int assumed = rankOnly(operands[i]).shape.rank();
    return assumed < 0 || loop->region().argument(i)->rank() == assumed;
  };
  if (!assumeStableRanks_ ||
      std::ranges::all_of(countingFrom(2, std::ssize(operands) - 2), keptRank))
    return loop->results();

  loop->erase();
  assumeStableRanks_ = false;  // For nested loops too, or each level would double the work.
  loop = buildLoop(b, operands, body, false, inlineSubgraph);
  assumeStableRanks_ = true;
  return loop->results();
}

Values ControlFlowReader::add(Builder& b, const SourceNode& node, const onnx::NodeProto& proto,
                              const InlineSubgraph& inlineSubgraph) {
  if (node.op == "If") return addIf(b, node, proto, inlineSubgraph);
  const onnx::GraphProto& body = subgraphOf(proto, "body");
  if (node.op == "Loop") return addLoop(b, node, body, inlineSubgraph);
  if (node.op == "Scan") return addScan(b, node, body, inlineSubgraph);
  return addSequenceMap(b, node, body, inlineSubgraph);
}

}  // namespace cellfuse::onnx_reader
