#include "convert/blame.h"

#include <algorithm>

#include "cellfuse/cellfuse.h"
#include "support/result.h"

namespace cellfuse {
namespace {

// Whether `shapes` only give numbers to the sizes that the model leaves open.
bool fitsOpenSizes(const std::vector<ShapeOption>& shapes, const std::vector<TensorInfo>& inputs) {
  const auto fits = [](const Size& given, const Size& declared) {
    return !std::holds_alternative<int64_t>(declared) || given == declared;
  };
  return std::ranges::all_of(shapes, [&](const ShapeOption& shape) {
    const auto input = std::ranges::find(inputs, shape.input, &TensorInfo::name);
    return input == inputs.end() || !input->shape ||
           std::ranges::equal(shape.sizes, *input->shape, fits);
  });
}

}  // namespace

void blameOptions(Report& report, const Options& options) {
  if (!report.error || report.error->reason != Reason::MalformedModel ||
      (options.shapes.empty() && options.values.empty()))
    return;
  const Report plain = inspect(report.sourcePath, {.inputs = options.inputs,
                                                   .outputs = options.outputs,
                                                   .tags = options.tags,
                                                   .signature = options.signature,
                                                   .useDefault = options.useDefault,
                                                   .ignoreDefault = options.ignoreDefault,
                                                   .weights = options.weights});
  if (plain.error) return;
  Refusal blamed = *report.error;
  if (fitsOpenSizes(options.shapes, plain.inputs)) blamed.reason = Reason::Usage;
  blamed.advise(fmt::format("the model is sound as it stands, but cannot take what {} gives",
                            options.values.empty()   ? "--shape"
                            : options.shapes.empty() ? "--set"
                                                     : "--shape or --set"));
  report.error = blamed;
}

}  // namespace cellfuse
