// Converts a model with the installed library, and lists its recurrent layers.

#include <cellfuse/cellfuse.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: fuse MODEL OUT.onnx|OUT.tflite\n";
    return 2;
  }
  cellfuse::Options options;
  options.requireFused = true;
  const cellfuse::Report report = cellfuse::convert(argv[1], argv[2], options);
  std::cerr << cellfuse::problemsOf(report);
  if (report.error) return 1;

  for (const cellfuse::Layer& layer : report.layers)
    std::cout << layer.name << ": " << layer.kind << " of " << layer.hiddenSize << " units\n";
}
