#include "convert/formats.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "cellfuse/cellfuse.h"
#include "read/cntk/reader.h"
#include "read/keras/reader.h"
#include "read/onnx/reader.h"
#include "read/tensorflow/reader.h"
#include "read/tflite/reader.h"
#include "support/mapped_file.h"

namespace cellfuse {
namespace {

using namespace std::string_view_literals;

/// What the user named. It may be a folder or a checkpoint's prefix, and then has no bytes.
struct Candidate {
  std::string path;
  SharedBytes file;
};

struct Format {
  bool (*claims)(const Candidate&);
  Result<Source> (*read)(const Candidate&, const ReadOptions&);
};

/// The first that claims a model reads it.
constexpr Format kFormats[] = {
    {[](const Candidate& model) { return looksLikeTflite(model.file.view); },
     [](const Candidate& model, const ReadOptions& options) {
       return readTflite(model.file, options);
     }},
    {[](const Candidate& model) { return looksLikeCntk(model.file.view); },
     [](const Candidate& model, const ReadOptions& options) {
       return readCntk(model.file, options);
     }},
    {[](const Candidate& model) { return looksLikeOnnx(model.file.view); },
     [](const Candidate& model, const ReadOptions& options) {
       return readOnnx(model.file, model.path, options);
     }},
    {[](const Candidate& model) { return looksLikeKeras(model.file, model.path); },
     [](const Candidate& model, const ReadOptions& options) {
       return readKeras(model.file, model.path, options);
     }},
    {[](const Candidate& model) { return isTensorFlowModel(model.path); },
     [](const Candidate& model, const ReadOptions& options) {
       return readTensorFlow(model.path, options);
     }},
};

/// Files that people mistake for a model that we read.
struct Lookalike {
  size_t offset;
  std::string_view signature;
  std::string_view finding;
  std::string_view advice;
};

constexpr Lookalike kLookalikes[] = {
    {0, "version https://git-lfs", "a Git LFS pointer, not the model itself",
     "fetch the model with `git lfs pull`"},
    {0, "B\0C\0N\0"sv, "a CNTK model in the legacy v1 format, which cellfuse does not read",
     "load it in CNTK 2 and save it again, which writes the v2 format"},
    {4, "ORTM", "in ONNX Runtime's own format", "convert the .onnx file that it was made from"},
    {0, "\x1f\x8b", "a gzip archive", "unpack it first"},
    {257, "ustar", "a tar archive", "unpack it first"},
    {0, "PK\x03\x04", "a zip archive that holds no model that cellfuse reads",
     "unpack it first; export a PyTorch model with torch.onnx.export"},
    {0, "\x80\x02", "a Python pickle", "export a PyTorch model with torch.onnx.export"},
    {0, "\x80\x04", "a Python pickle", "save the model in its framework's own format"},
    {0, "\x93NUMPY", "a NumPy array", "name the model's file"},
};

bool looksLikeHtml(std::string_view bytes) {
  std::string start(bytes.substr(0, 256));
  std::ranges::transform(start, start.begin(), [](unsigned char c) { return std::tolower(c); });
  return start.find("<!doctype html") != std::string::npos ||
         start.find("<html") != std::string::npos;
}

Refusal unrecognized(std::string_view bytes) {
  const auto itIs = [](std::string_view finding, std::string_view advice) {
    return refuse(Reason::UnknownFormat, {}, "the file is {}", finding).note(std::string(advice));
  };
  if (bytes.empty()) return itIs("empty", "saving or downloading it may have failed");
  for (const auto& [offset, signature, finding, advice] : kLookalikes)
    if (bytes.size() >= offset && bytes.substr(offset).starts_with(signature))
      return itIs(finding, advice);
  if (looksLikeHtml(bytes))
    return itIs("an HTML page, not a model",
                "download the file itself, not the page that shows it");
  return itIs("not a model in a format that cellfuse reads",
              "it reads ONNX, TFLite and CNTK models, and what TensorFlow and Keras save");
}

}  // namespace

Result<Source> readModel(const std::string& path, const ReadOptions& options) {
  const Result<SharedBytes> file = mapFile(path);
  const Candidate model{path, file ? *file : SharedBytes{}};
  for (const Format& format : kFormats)
    if (format.claims(model)) return format.read(model, options);
  if (file) return unrecognized(model.file.view);
  if (std::error_code error; std::filesystem::is_directory(path, error))
    return refuse(Reason::UnknownFormat, {}, "this folder holds no SavedModel and no checkpoint")
        .note("name the model's file");
  return file.error();
}

Strings tfliteSignaturesOf(const std::string& path) {
  const Result<SharedBytes> file = mapFile(path);
  Strings keys = file && looksLikeTflite(file->view) ? tfliteSignatures(*file) : Strings();
  std::ranges::stable_partition(keys, [](const auto& key) { return key == "serving_default"; });
  return keys;
}

std::vector<SupportedSet> supportedSets() {
  Strings onnx{"Constant", "Scatter", "Upsample"};  // These become something else on reading.
  for (int op = 0; isOnnx(static_cast<Op>(op)); ++op)
    onnx.emplace_back(nameOf(static_cast<Op>(op)));
  std::ranges::sort(onnx);
  KerasSupport keras = supportedByKerasReader();
  for (std::string& function : keras.tensorFlowOps) function.insert(0, "tf.");
  return {{"onnx", "ONNX operators", onnx},
          {"tensorflow", "TensorFlow operators", supportedTensorFlowOps()},
          {"keras", "Keras layers", keras.layers},
          {"keras-activations", "Keras activations", keras.activations},
          {"keras-ops", "keras.ops nodes in Keras 3 files", keras.kerasOps},
          {"keras-functions", "TensorFlow functions in Keras 2 files", keras.tensorFlowOps},
          {"tflite", "TFLite builtins", supportedTfliteOps()},
          {"cntk", "CNTK primitives", supportedCntkPrimitives()}};
}

}  // namespace cellfuse
