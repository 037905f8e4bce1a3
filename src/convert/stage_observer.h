#pragma once

#include "cellfuse/options.h"
#include "cellfuse/report.h"
#include "ir/graph.h"
#include "rewrite/trace.h"

namespace cellfuse {

/// Reports each stage's end, and writes what --dump-ir asks for.
class StageObserver {
 public:
  /// It keeps both references.
  StageObserver(const Options& options, Report& report);

  void operator()(std::string_view stage, const Graph& graph);
  /// The first failure to write.
  Status status() const { return status_; }

 private:
  void write(const std::string& name, const std::string& text);

  const Options& options_;
  std::string modelPath_;
  Trace trace_;
  int count_ = 0;
  Status status_ = ok();
};

}  // namespace cellfuse
