#include "convert/stage_observer.h"

#include <filesystem>

#include "convert/overwriting.h"
#include "files/atomic_file.h"
#include "ir/text/print.h"
#include "ir/walk.h"

namespace cellfuse {

StageObserver::StageObserver(const Options& options, Report& report)
    : options_(options),
      modelPath_(report.sourcePath),
      trace_(report.warnings, !options.dumpFolder.empty(), options.stopAfter) {}

void StageObserver::operator()(std::string_view stage, const Graph& graph) {
  if (options_.onProgress) {
    int64_t nodes = 0;
    walk(graph.body(), [&](const Node&) { ++nodes; });
    options_.onProgress(stage, nodes);
  }
  if (options_.dumpFolder.empty()) return;
  write(fmt::format("{:02}-{}.cfir", count_++, stage), printGraph(graph) + trace_.takeCounts());
  write("trace.txt", trace_.text());
}

void StageObserver::write(const std::string& name, const std::string& text) {
  std::error_code error;  // Writing reports it.
  std::filesystem::create_directories(options_.dumpFolder, error);
  const std::string path = options_.dumpFolder + "/" + name;
  if (status_) status_ = checkSparesModel({modelPath_, options_}, path, "--dump-ir");
  if (status_) status_ = writeFileAtomically(path, text);
}

}  // namespace cellfuse
