#include "targets/tflite/writer.h"

#include <algorithm>
#include <charconv>
#include <span>

#include "files/atomic_file.h"
#include "formats/tflite/passthrough.h"
#include "ir/stream_mark.h"
#include "targets/tflite/emit/emitter.h"
#include "targets/tflite/emit/kept_states.h"
#include "targets/tflite/footprint.h"
#include "targets/tflite/micro/firmware.h"

namespace cellfuse::tflite_writer {
namespace {

std::string lookUp(const Metadata& entries, std::string_view key, const std::string& otherwise) {
  const auto found = std::ranges::find(entries, key, &Metadata::value_type::first);
  return found == entries.end() ? otherwise : found->second;
}

SignaturePorts signatureOf(const std::vector<Port>& ports, const Ids& tensors) {
  std::vector<std::pair<size_t, size_t>> order;
  for (const Port& port : std::span(ports).first(ownPortCount(ports))) {
    const std::string text = lookUp(port.passthrough, tflite::kPortPosition, {});
    size_t position = ports.size();
    std::from_chars(text.data(), text.data() + text.size(), position);
    order.emplace_back(position, order.size());
  }
  std::ranges::sort(order);
  SignaturePorts signature;
  for (const auto& [position, i] : order)
    signature.emplace_back(lookUp(ports[i].passthrough, tflite::kPortKey, ports[i].name),
                           tensors[i]);
  return signature;
}

// Runtimes and viewers find tensors by name, so none may share one with an input or an output.
void nameTensors(Subgraph& subgraph, size_t number) {
  for (const Operator& op : subgraph.operators) {
    for (const Ids* ids : {&op.outputs, &op.inputs}) {
      for (const Id id : *ids)
        if (id != kAbsent && subgraph.tensors[id].name.empty())
          subgraph.tensors[id].name = fmt::format("{};{}.{}", op.loc, number, id);
    }
  }
}

Result<Program> programOf(const std::vector<Graph*>& graphs, const TfliteWriteOptions& options) {
  const Runtime runtime = options.isForMicro ? Runtime::Micro : Runtime::LiteRt;
  CF_ASSIGN(Program program, floatProgramOf(graphs, options));
  if (options.toIntegers) CF_TRY(options.toIntegers(program));
  if (options.keepInt8) storeExactlyAsInt8(program, runtime);
  RoundedWeights rounded;
  for (Subgraph& subgraph : program.subgraphs) {
    if (program.isHybrid) {
      storeAsInt8(subgraph, rounded);
    } else if (options.quantize == Quantization::Float16 || options.keepFloat16) {
      storeAsFloat16(subgraph, options.quantize == Quantization::None);
    }
    tidy(subgraph);
  }
  if (!rounded.empty()) options.onRounded(rounded);
  if (options.finishPorts) options.finishPorts(program.subgraphs.front());
  if (runtime == Runtime::LiteRt) {
    std::ranges::for_each(program.subgraphs, protectSharedTensors);
    protectFromResizing(program);
  }
  for (size_t number = 0; Subgraph& subgraph : program.subgraphs) nameTensors(subgraph, number++);
  if (runtime == Runtime::LiteRt) updateBuffersInPlace(program);
  for (size_t i = 0; i < graphs.size(); ++i) {
    Signature& signature = program.signatures[i];
    Subgraph& entry = program.subgraphs[signature.subgraph];
    if (i > 0) entry.name = signature.key;
    if (isMarkedAsStream(*graphs[i])) entry.name = "stream";
    signature.inputs = signatureOf(graphs[i]->inputs, entry.inputs);
    signature.outputs = signatureOf(graphs[i]->outputs, entry.outputs);
  }
  return program;
}

}  // namespace

Result<Program> floatProgramOf(const std::vector<Graph*>& graphs,
                               const TfliteWriteOptions& options) {
  const Runtime runtime = options.isForMicro ? Runtime::Micro : Runtime::LiteRt;
  Program program{.isHybrid = options.quantize == Quantization::Int8 && !options.toIntegers,
                  .hasVariableTensors = options.hasVariableTensors,
                  .isInteger = options.toIntegers != nullptr};
  for (Graph* graph : graphs) {
    program.signatures.push_back(
        {lookUp(graph->passthrough, tflite::kSignatureKey, "serving_default"),
         static_cast<uint32_t>(program.subgraphs.size())});
    CF_TRY(emitGraph(*graph, program, runtime));
  }
  if (std::string layout = lookUp(graphs.front()->metadata, kStreamLayoutKey, {}); !layout.empty())
    program.metadata.emplace_back(kStreamLayoutKey, std::move(layout));
  addInitializer(program, runtime);
  for (Subgraph& subgraph : program.subgraphs) tidy(subgraph);
  CF_TRY(checkKernels(program, runtime));
  return program;
}

Result<Footprint> writeTflite(const std::vector<Graph*>& graphs,
                              const targets::Destination& destination,
                              const TfliteWriteOptions& options) {
  CF_ASSIGN(const Program program, programOf(graphs, options));
  return writeProgram(program, destination, options.isForMicro ? Runtime::Micro : Runtime::LiteRt);
}

Result<Footprint> writeProgram(const Program& program, const targets::Destination& destination,
                               Runtime runtime) {
  CF_ASSIGN(const flatbuffers::DetachedBuffer file, serialize(program));
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  Footprint footprint = footprintOf(program, bytes.size(), runtime);
  if (!destination.path) return footprint;
  CF_TRY(destination.headerPath.empty()
             ? writeFileAtomically(*destination.path, bytes)
             : writeFirmware(program, bytes, footprint, *destination.path, destination.headerPath));
  return footprint;
}

}  // namespace cellfuse::tflite_writer
