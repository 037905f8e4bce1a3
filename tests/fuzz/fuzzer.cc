// libFuzzer's entry points. The model of each input is unpacked into $CELLFUSE_FUZZ_FOLDER, where
// it stays after a finding, and goes through the whole pipeline.

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "bundle.h"
#include "cellfuse/cellfuse.h"
#include "convert/pipeline.h"
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "mutator.h"
#include "ops/infer/validate.h"
#include "support/limits.h"

namespace cellfuse::fuzz {
namespace {

struct Variant {
  const char* flags;
  Options options;
};

const Variant& variantOf(const Bundle& bundle) {
  using enum Target;
  static const Variant kPlain[] = {{"", {.target = Onnx}}, {"--target tflite", {.target = Tflite}}};
  static const Variant kOthers[] = {
      {"--stream", {.target = Onnx, .stream = true}},
      {"--quantize int8", {.target = Onnx, .quantize = Quantization::Int8}},
      {"--strict --opset 13", {.opset = 13, .strict = true, .target = Onnx}},
      {"--target openvino", {.target = OpenVino}},
      {"--reset-state --drop-cell-clip --dequantize",
       {.target = Onnx, .resetState = true, .dropCellClip = true, .dequantize = true}},
      {"--assume-right-padded", {.assumeRightPadded = true, .target = Onnx}},
      {"--target tflite --stream", {.target = Tflite, .stream = true}},
      {"--target tflite --quantize int8", {.target = Tflite, .quantize = Quantization::Int8}},
      {"--target tflite --unroll", {.target = Tflite, .unroll = true}},
      {"--target tflite-micro", {.target = TfliteMicro}}};
  const uint64_t number = bundle.variant / 3;
  return bundle.variant % 3 == 2 ? kOthers[number % std::size(kOthers)]
                                 : kPlain[bundle.variant % 3];
}

const std::string& scratchFolder() {
  static const std::string folder = [] {
    const char* given = std::getenv("CELLFUSE_FUZZ_FOLDER");
    const auto path = (given ? given : std::filesystem::temp_directory_path()) / "cellfuse-model";
    std::filesystem::create_directories(path);
    return path.string();
  }();
  return folder;
}

Status convertText(const std::string& text, const Options& options) {
  CF_ASSIGN(const std::unique_ptr<Graph> graph, parseGraph(text));
  CF_TRY(inferAndValidate(*graph));
  CF_ASSERT(parseGraph(printGraph(*graph)));
  Report report{.target = options.target.value_or(Target::Onnx)};
  CF_ASSIGN(const auto target, targets::makeTarget(options, report));
  Pipeline pipeline(options, *target, report);
  CF_TRY(pipeline.legalize(*graph));
  CF_TRY(pipeline.lower(*graph));
  return target->write({graph.get()}, {});
}

Report reportOn(const Bundle& bundle) {
  // A small one, so that little time goes into filling memory.
  const Allowance allowance(size_t{16} << 20);
  Options options = variantOf(bundle).options;
  options.inputs = bundle.inputs;
  options.outputs = bundle.outputs;
  if (!bundle.model.ends_with(".ir")) return inspect(scratchFolder() + "/" + bundle.model, options);
  try {
    const Status status = convertText(bundle.files.begin()->second, options);
    return status ? Report() : Report{.error = status.error()};
  } catch (const Refused& refused) {
    return {.error = refused.refusal};
  } catch (const std::exception& error) {
    return {.error = refuse(Reason::Internal, {}, "{}", error.what())};
  }
}

void run(const Bundle& bundle) {
  static const bool isVerbose = std::getenv("CELLFUSE_FUZZ_VERBOSE") != nullptr;
  if (isVerbose) {
    std::cerr << "cellfuse inspect " << scratchFolder() << '/' << bundle.model << ' '
              << variantOf(bundle).flags;
    for (const std::string& name : bundle.inputs) std::cerr << " --inputs " << name;
    for (const std::string& name : bundle.outputs) std::cerr << " --outputs " << name;
    std::cerr << '\n';
  }
  const Report report = reportOn(bundle);
  const std::string texts[] = {toJson(report), summaryOf(report), problemsOf(report)};
  const bool isBug = report.error && report.error->reason == Reason::Internal;
  if (isVerbose || isBug) std::cerr << texts[2];
  if (!isBug) return;
  std::cerr << "SUMMARY: internal: " << report.error->message << '\n';
  std::abort();
}

}  // namespace
}  // namespace cellfuse::fuzz

using cellfuse::fuzz::Bundle;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto bundle = Bundle::parse({reinterpret_cast<const char*>(data), size});
  if (!bundle || !bundle->unpack(cellfuse::fuzz::scratchFolder())) return -1;
  cellfuse::fuzz::run(*bundle);
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  static cellfuse::fuzz::Mutator mutator;
  auto bundle = Bundle::parse({reinterpret_cast<const char*>(data), size});
  if (!bundle) return size;
  mutator.mutate(*bundle, seed);
  const std::string bytes = bundle->serialize();
  if (bytes.size() > capacity) return size;
  std::ranges::copy(bytes, data);
  return bytes.size();
}
