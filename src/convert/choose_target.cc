#include "convert/choose_target.h"

#include "files/source_code.h"
#include "targets/target.h"

namespace cellfuse {

Result<Target> targetOf(const std::string* outputPath, const Options& options) {
  const std::string extension = outputPath ? extensionOf(*outputPath) : "";
  const bool saysCode = outputPath && namesSourceCode(*outputPath);
  if (!options.target && saysCode && extension != ".c")
    return refuse(Reason::Usage, {}, "a name that ends in {} does not say what to write", extension)
        .advise(
            "give --target c for code that needs no runtime, or --target tflite-micro for "
            "firmware");
  const Target target = options.target.value_or(saysCode                 ? Target::C
                                                : extension == ".tflite" ? Target::Tflite
                                                                         : Target::Onnx);
  if (target == Target::C && outputPath && !saysCode)
    return refuse(Reason::Usage, {},
                  "a C result is two files, so the output needs a name that ends in .c");
  if (saysCode ? target != Target::C && target != Target::TfliteMicro
               : extension == (writesOnnx(target) ? ".tflite" : ".onnx"))
    return refuse(Reason::Usage, {}, "--target contradicts the output's name, which ends in {}",
                  extension);
  return target;
}

Result<std::unique_ptr<targets::Target>> targets::makeTarget(const Options& options,
                                                             Report& report) {
  if (report.target == cellfuse::Target::C) return cTarget(options, report);
  return (writesOnnx(report.target) ? onnxTarget : tfliteTarget)(options, report);
}

}  // namespace cellfuse
