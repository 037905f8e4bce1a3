#pragma once

#include <deque>
#include <memory>

#include "convert/formats.h"
#include "convert/pipeline.h"
#include "convert/stage_observer.h"
#include "convert/time_sizes.h"
#include "report/illustrator.h"

namespace cellfuse {

/// One run of convert() or inspect(): reads each signature, takes it through a pipeline, and
/// writes.
class Conversion {
 public:
  /// It keeps the references. `opensCalls` is as in StreamRequest.
  Conversion(const Options& options, targets::Target& target, Illustrator& illustrator,
             Report& report, bool opensCalls);

  Status run(const targets::Destination& destination, bool isInPlace, const ReadOptions& read);
  /// Whether run() got as far as to leave the fixed length of a stream's call open.
  bool hasOpenedCalls() const;

 private:
  Status convertSignatures(const ModelPlace& model, ReadOptions read);
  Status describeCopy(const ModelPlace& model);
  Result<Source> readWith(FixedSizes& sizes, TimeSizes& times, const ModelPlace& model,
                          ReadOptions read);
  Status legalize(const ModelPlace& model, const ReadOptions& read);
  Status write(const targets::Destination& destination);

  const Options& options_;
  /// For the signatures after the first.
  const Options laterOptions_;
  targets::Target& target_;
  Illustrator& illustrator_;
  Report& report_;
  bool opensCalls_;
  StageObserver observer_;
  /// Null unless the target keeps the source's own operators.
  std::unique_ptr<targets::Copier> copier_;
  std::vector<std::unique_ptr<Graph>> graphs_;
  std::deque<Pipeline> pipelines_;
};

}  // namespace cellfuse
