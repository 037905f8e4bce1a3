#pragma once

// What each --help ends with.

namespace cellfuse::cli {

constexpr const char* kProgramExamples = R"(Examples:
  cellfuse inspect model.keras
  cellfuse convert model.keras -o model.onnx --report report.html
  cellfuse convert saved_model -o model.tflite

MODEL is an ONNX, TensorFlow, Keras, TFLite or CNTK model, told from its content.
`cellfuse convert --help` lists the options. The Python package adds
`cellfuse compare SOURCE CONVERTED`, which runs both and prints the error and the speed.

Exit status: 0 done; 1 the model cannot be converted; 2 wrong usage.)";

constexpr const char* kConvertExamples = R"(Examples:
  # To ONNX, with a page that shows what became of each layer.
  cellfuse convert model.keras -o model.onnx --report report.html
  # A part of a graph, at a fixed batch size and any length.
  cellfuse convert frozen.pb -o model.onnx --outputs logits:0 --shape x:0=1,T,40
  # For a microcontroller.
  cellfuse convert model.keras -o model.tflite --target tflite-micro --shape x=1,49,40
  # As plain C that needs no runtime, one frame for each call.
  cellfuse convert model.keras -o model.c --stream --shape x=1,1,40
  # In a build script: silent, but fails if a layer is not fused.
  cellfuse convert model.keras -o model.onnx --quiet --require-fused)";

constexpr const char* kInspectExamples = R"(Examples:
  # The inputs, the outputs and the recurrent layers.
  cellfuse inspect model.keras
  # What would become of them in TFLite, as a page.
  cellfuse inspect model.keras --target tflite --report report.html)";

constexpr const char* kOpsExamples = R"(Examples:
  cellfuse ops
  cellfuse ops keras)";

}  // namespace cellfuse::cli
