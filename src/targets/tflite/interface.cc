#include "targets/tflite/interface.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/control_flow.h"
#include "ir/kept_state.h"
#include "ir/size_names.h"
#include "ir/walk.h"
#include "targets/tflite/cells.h"

namespace cellfuse::tflite_writer {
namespace {

// What the source calls by the batch's name is fixed with it, unless a length has that name too.
void addNamesakes(std::map<std::string, int64_t>& batches, const std::set<std::string>& lengths,
                  const Graph& graph) {
  for (const Value* input : graph.body().arguments()) {
    for (const Dim& size : input->shape().dims()) {
      const auto isNamesake = [&](const std::string& other) {
        return areNamesakes(size, Dim::symbol(other));
      };
      const auto batch =
          std::ranges::find_if(batches, [&](const auto& entry) { return isNamesake(entry.first); });
      const std::optional<std::string> symbol = size.symbolName();
      if (symbol && batch != batches.end() && std::ranges::none_of(lengths, isNamesake))
        batches.try_emplace(*symbol, batch->second);
    }
  }
}

}  // namespace

bool fixBatch(Graph& graph, bool isForMicro, bool keepsStatesInside,
              std::vector<Diagnostic>& warnings) {
  std::map<std::string, int64_t> batches;
  std::set<std::string> lengths;
  int64_t size = 1;
  const auto noteLength = [&](const Value* sequence) {
    for (const std::string& symbol : sequence->shape()[0].symbols()) lengths.insert(symbol);
  };
  const auto noteBatch = [&](const Value* value, int axis) {
    const Dim batch = value ? value->shape()[axis] : Dim();
    for (const std::string& symbol : batch.symbols())
      batches.try_emplace(symbol, broadcastSymbolsOf(batch).empty() ? 1 : size);
  };
  walk(graph.body(), [&](const Node& node) {
    if (node.is(Op::Scan)) noteLength(ScanView(node).inputs.front().sequence);
    if (!isCell(node.op())) return;
    const Cell cell = Cell::of(node);
    noteLength(cell.x);
    const Dim batch = cell.x->shape()[1];
    const Status accepted = acceptCell(node, isForMicro);
    if (!isForMicro && !accepted && accepted.error().reason != Reason::BatchAssumed &&
        !batch.isConstant())
      return;
    // The states and the mask follow x.
    size = batch.isConstant() ? batch.value() : 1;
    noteBatch(cell.x, 1);
    noteBatch(cell.mask, 1);
    noteBatch(cell.h0, 0);
    noteBatch(cell.c0, 0);
  });
  const std::string_view whoNeeds = isForMicro ? "TFLite Micro needs"
                                    : keepsStatesInside && !keptStatesOf(graph).empty()
                                        ? "TFLite's variables need"
                                        : "TFLite's fused operators need";
  for (const Value* input : graph.body().arguments())
    if (isForMicro) noteBatch(input, 0);
  for (const KeptState& state : keptStatesOf(graph))
    if (keepsStatesInside && state.before->rank() > 0) noteBatch(state.before, 0);
  addNamesakes(batches, lengths, graph);

  bool changed = false;
  for (Value* input : graph.body().arguments()) {
    Dims sizes = input->shape().dims();
    // Of two such axes the second is no batch, but something that was folded into one.
    const auto batch = std::ranges::find_if(sizes, [&](const Dim& open) {
      const std::set<std::string> symbols = broadcastSymbolsOf(open);
      return !symbols.empty() && std::ranges::all_of(symbols, [&](const std::string& symbol) {
        return batches.contains(symbol) && !lengths.contains(symbol);
      });
    });
    if (batch == sizes.end() || !input->type().isTensor()) continue;
    *batch = batch->evaluate([&](const std::string& name) { return batches.at(name); }).value_or(1);
    input->setType({input->dtype(), sizes});
    const std::string& name = graph.inputs[input->index()].name;
    // The states follow the inputs in front of them, and --shape does not know them.
    const bool isState = std::cmp_greater_equal(input->index(), ownPortCount(graph.inputs));
    if (std::exchange(changed, true) && isState) continue;
    warnings.push_back(warning(Reason::BatchAssumed, name,
                               "{} a fixed batch size, so axis {} has the size {}", whoNeeds,
                               batch - sizes.begin(), batch->value())
                           .advise(fmt::format("choose another with --shape {}=...", name)));
  }
  return changed;
}

}  // namespace cellfuse::tflite_writer
