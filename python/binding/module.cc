// cellfuse._core. Its callers in python/cellfuse check the arguments; _core.pyi has its types.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <exception>

#include "job.h"

namespace nb = nanobind;

namespace cellfuse::python {
namespace {

/// Paths travel as bytes, since they need not be UTF-8.
std::string pathOf(const nb::bytes& path) { return {path.c_str(), path.size()}; }

nb::object textOf(const std::string& text) {
  return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "backslashreplace");
}

/// Carries a Python exception out of a conversion, which reports any std::exception as its own.
struct Interruption {
  std::exception_ptr cause;
};

nb::dict runJob(const nb::bytes& model, const std::optional<std::string>& label,
                const std::optional<nb::bytes>& output, bool returnsBytes,
                const std::vector<nb::bytes>& reports, const nb::bytes& dumpFolder,
                const Options& options, const nb::callable& onStage) {
  Job job{.modelPath = pathOf(model), .modelLabel = label, .returnsBytes = returnsBytes};
  if (output) job.outputPath = pathOf(*output);
  for (const nb::bytes& path : reports) job.reportPaths.push_back(pathOf(path));
  job.options = options;
  job.options.dumpFolder = pathOf(dumpFolder);
  job.options.pictures = true;
  // Running Python code also runs pending signal handlers, which is how Ctrl-C gets through.
  job.options.onProgress = [&](std::string_view stage, int64_t nodes) {
    const nb::gil_scoped_acquire gil;
    try {
      onStage(stage, nodes);
    } catch (const nb::python_error&) {
      throw Interruption{std::current_exception()};
    }
  };

  std::vector<std::pair<const char*, std::string>> texts;
  try {
    const nb::gil_scoped_release noGil;
    const Report report = run(job);
    texts = {{"json", toJson(report)},
             {"summary", summaryOf(report)},
             {"page", toHtml(report)},
             {"fragment", toHtmlFragment(report)},
             {"error", problemsOf({.sourcePath = report.sourcePath, .error = report.error})}};
    for (const Diagnostic& warning : report.warnings)
      texts.emplace_back(nullptr,
                         problemsOf({.sourcePath = report.sourcePath, .warnings = {warning}}));
  } catch (const Interruption& interruption) {
    std::rethrow_exception(interruption.cause);
  }

  nb::dict outcome;
  nb::list warnings;
  for (const auto& [key, text] : texts) {
    if (key) {
      outcome[key] = textOf(text);
    } else {
      warnings.append(textOf(text));
    }
  }
  outcome["warnings"] = warnings;
  return outcome;
}

void bindOptions(nb::module_& module) {
  nb::enum_<Target>(module, "Target")
      .value("onnx", Target::Onnx)
      .value("tflite", Target::Tflite)
      .value("tflite_micro", Target::TfliteMicro)
      .value("openvino", Target::OpenVino)
      .value("c", Target::C);
  nb::enum_<Quantization>(module, "Quantization")
      .value("float16", Quantization::Float16)
      .value("int8", Quantization::Int8)
      .value("int16", Quantization::Int16)
      .value("none", Quantization::None);
  nb::class_<ShapeOption>(module, "Shape").def(nb::init<std::string, std::vector<Size>>());
  nb::class_<ValueOption>(module, "Value")
      .def(nb::init<std::string, std::vector<Number>, std::vector<int64_t>>());
  nb::class_<TimeAxisOption>(module, "TimeAxis").def(nb::init<std::string, int64_t>());
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("inputs", &Options::inputs)
      .def_rw("outputs", &Options::outputs)
      .def_rw("shapes", &Options::shapes)
      .def_rw("values", &Options::values)
      .def_rw("opset", &Options::opset)
      .def_rw("stop_after", &Options::stopAfter)
      .def_rw("target", &Options::target)
      .def_rw("quantize", &Options::quantize)
      .def_rw("no_fuse", &Options::noFuse)
      .def_rw("unroll", &Options::unroll)
      .def_rw("strict", &Options::strict)
      .def_rw("reset_state", &Options::resetState)
      .def_rw("drop_cell_clip", &Options::dropCellClip)
      .def_rw("dequantize", &Options::dequantize)
      .def_rw("stream", &Options::stream)
      .def_rw("time_axes", &Options::timeAxes)
      .def_rw("assume_right_padded", &Options::assumeRightPadded)
      .def_rw("require_fused", &Options::requireFused)
      .def_rw("rename_inputs", &Options::renameInputs)
      .def_rw("rename_outputs", &Options::renameOutputs)
      .def_rw("inputs_as_nchw", &Options::inputsAsNchw)
      .def_rw("outputs_as_nchw", &Options::outputsAsNchw)
      .def_prop_rw(
          "weights",
          [](const Options& options) {
            return nb::bytes(options.weights.data(), options.weights.size());
          },
          [](Options& options, const nb::bytes& path) { options.weights = pathOf(path); })
      .def_prop_rw(
          "calibration",
          [](const Options& options) {
            return nb::bytes(options.calibration.data(), options.calibration.size());
          },
          [](Options& options, const nb::bytes& path) { options.calibration = pathOf(path); })
      .def_rw("integer_io", &Options::integerIo)
      .def_rw("tags", &Options::tags)
      .def_rw("signature", &Options::signature)
      .def_rw("use_default", &Options::useDefault)
      .def_rw("ignore_default", &Options::ignoreDefault);
}

void bind(nb::module_& module) {
  // A daemon thread may hold options when Python exits.
  nb::set_leak_warnings(false);
  bindOptions(module);
  module.def("version", version);
  module.def("run", runJob, nb::arg("model"), nb::arg("label").none(), nb::arg("output").none(),
             nb::arg("returns_bytes"), nb::arg("reports"), nb::arg("dump_folder"),
             nb::arg("options"), nb::arg("on_stage"));
}

}  // namespace
}  // namespace cellfuse::python

NB_MODULE(_core, module) { cellfuse::python::bind(module); }
