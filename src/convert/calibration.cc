#include "convert/calibration.h"

namespace cellfuse {

Status checkCalibrationOptions(const Options& options, Target target) {
  const bool isCalibrated = !options.calibration.empty();
  const bool isInt16 = options.quantize == Quantization::Int16;
  if (!isCalibrated && !isInt16 && !options.integerIo) return ok();
  const std::string_view asked = isCalibrated ? "--calibration"
                                 : isInt16    ? "--quantize int16"
                                              : "--integer-io";
  if (target != Target::Tflite && target != Target::TfliteMicro)
    return refuse(Reason::Usage, {}, "{} is for TFLite only", asked)
        .advise(writesOnnx(target)
                    ? "write a .tflite file, or give --quantize int8 alone for int8 weights"
                    : "for integers on a microcontroller, use --target tflite-micro -o NAME.cc");
  const bool namesBits = isInt16 || options.quantize == Quantization::Int8;
  if (!isCalibrated)
    return refuse(Reason::Usage, {}, "{} needs samples of the inputs, to measure ranges", asked)
        .advise(namesBits ? "add --calibration FILE.npz"
                          : "add --quantize int8 --calibration FILE.npz");
  if (!namesBits)
    return refuse(Reason::Usage, {}, "--calibration is for a result that computes with integers")
        .advise("give --quantize int8, or --quantize int16");
  return ok();
}

}  // namespace cellfuse
