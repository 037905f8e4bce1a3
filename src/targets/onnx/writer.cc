#include "targets/onnx/writer.h"

#include <algorithm>
#include <deque>
#include <filesystem>

#include "files/file_pair.h"
#include "formats/onnx/schema.h"
#include "support/wire.h"
#include "targets/onnx/exporter.h"
#include "targets/onnx/kernels.h"
#include "targets/onnx/spelling.h"

namespace cellfuse {
namespace {

using namespace onnx_format;
using namespace onnx_writer;

constexpr int64_t kDefaultOpset = 17;
constexpr size_t kPageSize = 4096;  // Runtimes map external tensors that start on a page.

/// A file's bytes in pieces, so that the weights need not be copied.
class Pieces {
 public:
  Pieces() = default;
  Pieces(Pieces&&) = default;

  void add(std::string bytes) { addView(owned_.emplace_back(std::move(bytes))); }
  void addView(std::string_view bytes) {
    views_.push_back(bytes);
    size_ += bytes.size();
  }
  size_t size() const { return size_; }

  Status appendTo(AtomicFile& file) const {
    for (const std::string_view piece : views_) CF_TRY(file.append(piece));
    return ok();
  }

 private:
  std::deque<std::string> owned_;
  std::vector<std::string_view> views_;
  size_t size_ = 0;
};

/// The model with its weights inside.
Pieces inOneFile(ExportedModel& exported) {
  Strings headers;
  size_t weightsSize = 0;
  for (size_t i = 0; i < exported.weights.size(); ++i) {
    const size_t size = exported.weights[i].bytes().size();
    const std::string fields = exported.initializerOf(i).SerializeAsString() +
                               fieldHeader(onnx::TensorProto::kRawDataFieldNumber, size);
    headers.push_back(fieldHeader(onnx::GraphProto::kInitializerFieldNumber, fields.size() + size) +
                      fields);
    weightsSize += headers.back().size() + size;
  }
  // The parts are taken out and put back, because a copy of a large graph is slow.
  std::unique_ptr<onnx::GraphProto> body(exported.model.release_graph());
  auto& initializers = *body->mutable_initializer();
  std::vector<onnx::TensorProto*> weights(exported.weights.size());
  const int count = static_cast<int>(weights.size());
  initializers.ExtractSubrange(initializers.size() - count, count, weights.data());
  std::string graph = body->SerializeAsString();
  Pieces pieces;
  pieces.add(exported.model.SerializeAsString());
  for (onnx::TensorProto* tensor : weights) initializers.AddAllocated(tensor);
  exported.model.set_allocated_graph(body.release());

  pieces.add(fieldHeader(onnx::ModelProto::kGraphFieldNumber, graph.size() + weightsSize));
  pieces.add(std::move(graph));
  for (size_t i = 0; i < exported.weights.size(); ++i) {
    pieces.add(std::move(headers[i]));
    pieces.addView(exported.weights[i].bytes());
  }
  return pieces;
}

/// Points the model's weights at the file `location`, and returns that file.
Pieces moveWeightsOut(ExportedModel& exported, const std::string& location) {
  Pieces data;
  for (size_t i = 0; i < exported.weights.size(); ++i) {
    const std::string_view bytes = exported.weights[i].bytes();
    data.add(std::string((kPageSize - data.size() % kPageSize) % kPageSize, '\0'));
    exported.storeElsewhere(i, {{"location", location},
                                {"offset", std::to_string(data.size())},
                                {"length", std::to_string(bytes.size())}});
    data.addView(bytes);
  }
  return data;
}

int64_t sourceOpsetOf(const Graph& graph) {
  for (const auto& [domain, version] : graph.opsets)
    if (domain.empty()) return std::max(version, kOldestWrittenOpset);
  return kDefaultOpset;
}

Result<ExportedModel> prepare(Graph& graph, const OnnxWriteOptions& options) {
  const int64_t own = sourceOpsetOf(graph);
  const int64_t preferred = preferredOpsetOf(graph, options.opset);
  CF_ASSIGN(const int64_t opset, chooseOpset(graph, preferred, std::max(own, newestRuntimeOpset()),
                                             options.opset.has_value()));
  CF_ASSIGN(ExportedModel exported, exportModel(graph, opset));
  if (exported.model.ByteSizeLong() > static_cast<size_t>(OnnxWriteOptions{}.largestFile))
    return refuse(Reason::Limit, {}, "the result takes more than 2 GB even without its weights");
  CF_TRY(completeOutputs(exported, graph));
  return exported;
}

}  // namespace

Status checkOpset(std::optional<int64_t> opset) {
  if (!opset || (*opset >= kOldestWrittenOpset && *opset <= newestOpset())) return ok();
  return refuse(Reason::Usage, {}, "--opset must be from {} to {}, not {}", kOldestWrittenOpset,
                newestOpset(), *opset);
}

int64_t preferredOpsetOf(const Graph& graph, std::optional<int64_t> asked) {
  return asked.value_or(std::min(sourceOpsetOf(graph), newestRuntimeOpset()));
}

Result<WrittenOnnx> writeOnnx(Graph& graph, const std::string* outputPath,
                              const OnnxWriteOptions& options) {
  CF_ASSIGN(ExportedModel exported, prepare(graph, options));
  WrittenOnnx written{.opset = exported.model.opset_import(0).version()};
  const Pieces whole = inOneFile(exported);
  const bool fits = std::cmp_less_equal(whole.size(), options.largestFile);
  // The checker adds to the model, which only two files still need.
  std::optional<ExportedModel> copy;
  CF_TRY(runChecker(fits ? exported : copy.emplace(exported), graph));
  if (!outputPath) return written;
  const std::string& path = *outputPath;
  if (fits) {
    CF_ASSIGN(const auto file, AtomicFile::create(path));
    CF_TRY(whole.appendTo(*file));
    CF_TRY(file->commit());
    return written;
  }
  if (AtomicFile::isStream(path)) {
    if (std::error_code error; std::filesystem::canonical(path, error) == "/dev/null")
      return written;
    return refuse(
        Reason::Io, {},
        "cannot write {}: a model of more than 2 GB is two files, and needs an ordinary path",
        path);
  }
  written.externalData = options.dataPath.empty() ? path + ".data" : options.dataPath;
  const Pieces data = moveWeightsOut(exported, {});
  const auto model = [&](const std::string& location) {
    moveWeightsOut(exported, location);
    return exported.model.SerializeAsString();
  };
  CF_TRY(writeFilePair(
      {path, written.externalData, model, [&](AtomicFile& file) { return data.appendTo(file); }}));
  return written;
}

}  // namespace cellfuse
