#include "targets/tflite/micro/firmware.h"

#include <cctype>
#include <filesystem>
#include <set>

#include "files/source_code.h"

namespace cellfuse::tflite_writer {
namespace {

constexpr std::string_view kHeader = R"(#ifndef {NAME}_MODEL_H_
#define {NAME}_MODEL_H_

#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

{ports}
// For tflite::GetModel().
extern "C" const unsigned char {name}_model[];
#define {NAME}_MODEL_SIZE {bytes}

// Enough for Micro's reference kernels. Optimised ones, such as CMSIS-NN's, may need more.
#define {NAME}_ARENA_SIZE {arena}

// If there are any, the interpreter needs a tflite::MicroResourceVariables for this many.
#define {NAME}_VARIABLE_COUNT {variables}

using {name}_op_resolver = tflite::MicroMutableOpResolver<{count}>;

// Call it once, before the interpreter allocates its tensors.
inline TfLiteStatus {name}_add_operators({name}_op_resolver& resolver) {{
{additions}  return kTfLiteOk;
}}

#endif  // {NAME}_MODEL_H_
)";

// It needs none of Micro's headers, and is both C and C++.
constexpr std::string_view kArrayStart = R"(#ifdef __cplusplus
extern "C" const unsigned char {0}_model[];
#else
#include <stdalign.h>
#endif

alignas(16) const unsigned char {0}_model[{1}] = {{
)";

// MAX_POOL_2D is added by AddMaxPool2D.
std::string resolverMethodFor(std::string_view builtin) {
  constexpr std::pair<std::string_view, std::string_view> kIrregular[] = {
      {"BATCH_MATMUL", "AddBatchMatMul"},
      {"CUMSUM", "AddCumSum"},
      {"PADV2", "AddPadV2"},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", "AddUnidirectionalSequenceLSTM"}};
  for (const auto& [name, method] : kIrregular)
    if (name == builtin) return std::string(method);
  std::string method = "Add";
  unsigned char before = '_';
  for (const unsigned char c : builtin) {
    if (c != '_') method += static_cast<char>(std::isalpha(before) != 0 ? std::tolower(c) : c);
    before = c;
  }
  return method;
}

std::string portCommentsOf(const Subgraph& main, const Ids& ports, std::string_view kind) {
  std::string text;
  for (size_t i = 0; i < ports.size(); ++i) {
    const Slot& slot = main.tensors[ports[i]];
    text +=
        fmt::format("// {}({}) is {}: {}\n", kind, i, commentTextFor(slot.name), slot.type.str());
  }
  return text;
}

std::string headerOf(const Program& program, const Footprint& footprint, const std::string& name) {
  std::set<std::string> methods;
  for (const OperatorUse& use : footprint.operators) methods.insert(resolverMethodFor(use.name));
  std::string additions;
  for (const std::string& method : methods)
    additions += fmt::format("  if (resolver.{}() != kTfLiteOk) return kTfLiteError;\n", method);
  std::string capitals = name;
  for (char& c : capitals) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  const Subgraph& main = program.subgraphs.front();
  const std::string ports =
      portCommentsOf(main, main.inputs, "input") + portCommentsOf(main, main.outputs, "output");
  return fmt::format(fmt::runtime(kHeader), fmt::arg("name", name), fmt::arg("NAME", capitals),
                     fmt::arg("ports", ports), fmt::arg("bytes", footprint.bytes),
                     fmt::arg("arena", footprint.arenaBytes.value_or(0)),
                     fmt::arg("variables", program.resources.size()),
                     fmt::arg("count", methods.size()), fmt::arg("additions", additions));
}

Status writeArray(AtomicFile& source, std::string_view file, const std::string& name) {
  constexpr size_t kPerLine = 16;
  CF_TRY(source.append(fmt::format(fmt::runtime(kArrayStart), name, file.size())));
  for (size_t first = 0; first < file.size(); first += kPerLine) {
    std::string line = " ";
    for (const unsigned char byte : file.substr(first, kPerLine))
      line += fmt::format(" 0x{:02x},", byte);
    CF_TRY(source.append(line + "\n"));
  }
  return source.append("};\n");
}

}  // namespace

Status writeFirmware(const Program& program, std::string_view file, const Footprint& footprint,
                     const std::string& sourcePath, const std::string& headerPath) {
  const std::string name = identifierFor(std::filesystem::path(sourcePath).stem().string());
  return writeSourceCode(
      sourcePath, [&](AtomicFile& source) { return writeArray(source, file, name); }, headerPath,
      headerOf(program, footprint, name));
}

}  // namespace cellfuse::tflite_writer
