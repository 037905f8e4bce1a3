#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <iostream>
#include <map>

#include "cellfuse/cellfuse.h"
#include "cli/values.h"
#include "support/text.h"

namespace cellfuse::cli {
namespace {

using Lists = std::vector<std::string>;

/// The options as they were typed.
struct Arguments {
  Command command;
  Lists models;
  Lists inputs;
  Lists shapes;
  std::optional<std::string> target;
  std::string quantize;
  bool verbose = false;
  /// Each option that is a list of names, and where those go.
  struct NameList {
    Lists* target = nullptr;
    Lists typed;
  };
  std::map<std::string, NameList> nameLists;
  /// What to do instead of each of tf2onnx's options that was given and is not offered.
  Lists advice;
};

constexpr const char* kTensorFlowGroup = "TensorFlow, and tf2onnx's spellings";

constexpr std::pair<const char*, const char*> kNotOffered[] = {
    {"--tfjs",
     "turn the model into a Keras file or a SavedModel first, with tensorflowjs_converter"},
    {"--concrete_function", "save the function as a signature, and name it with --signature_def"},
    {"--custom-ops", "leave custom operators out with --inputs and --outputs"},
    {"--load_op_libraries", "leave custom operators out with --inputs and --outputs"},
    {"--extra_opset", "leave it out: only standard operators are written"},
    {"--continue_on_error", "leave it out: all unsupported operators are listed at once"},
    {"--debug", "use --dump-ir DIR"},
    {"--output_frozen_graph", "use --dump-ir DIR to see the graph as it was read"},
    {"--fold_const", "leave it out: constants are always folded"},
    {"--use-graph-names", "choose the names with --rename-inputs and --rename-outputs"},
};

CLI::Option* addRepeatable(CLI::App& app, const std::string& name, Lists& values,
                           const std::string& syntax, const std::string& help) {
  // With CLI11's own lists, a value in square brackets would be taken apart.
  const auto collect = [&values](const std::string& value) { values.push_back(value); };
  return app.add_option_function<std::string>(name, collect, help)
      ->trigger_on_parse()
      ->type_name(syntax);
}

CLI::Option* addNames(CLI::App& app, Arguments& arguments, const std::string& name, Lists& target,
                      const std::string& help) {
  Arguments::NameList& list = arguments.nameLists[name];
  list.target = &target;
  return addRepeatable(app, name, list.typed, "A,B", help);
}

void addGeneralOptions(CLI::App& app, Arguments& arguments) {
  Command& command = arguments.command;
  Options& options = command.options;
  app.add_option("MODEL", command.model, "The model's file or folder")->type_name("");
  addRepeatable(app, "--inputs", arguments.inputs, "A,B", "Cut the graph at these tensors");
  addNames(app, arguments, "--outputs", options.outputs, "End the graph at these tensors");
  addRepeatable(app, "--shape", arguments.shapes, "NAME=1,T,40",
                "An input's shape; a word is a symbolic size. Repeatable");
  app.add_option("--opset", options.opset, "13 or later; by default 17, or an ONNX source's own")
      ->type_name("N");
  app.add_option("--target", arguments.target, "By default what the output's name says")
      ->type_name("onnx|tflite|tflite-micro");
  app.add_option("--quantize", arguments.quantize, "Store the weights in fewer bits")
      ->check(CLI::IsMember({"float16", "int8"}).description(""))
      ->type_name("float16|int8");
  app.add_flag("--unroll", options.unroll, "For TFLite: write steps rather than a loop");
  app.add_flag("--strict", options.strict, "Refuse rather than warn if the result is not exact");
  app.add_flag("--require-fused", options.requireFused, "Fail if a recurrent layer is not fused");
  app.add_flag("--stream", options.stream,
               "Take chunks of any length, and pass the state in and out");
  app.add_flag("--assume-right-padded", options.assumeRightPadded,
               "Promise that masked steps only come last");
  addNames(app, arguments, "--rename-inputs", options.renameInputs, "New names for all the inputs");
  addNames(app, arguments, "--rename-outputs", options.renameOutputs,
           "New names for all the outputs");
  addNames(app, arguments, "--inputs-as-nchw", options.inputsAsNchw,
           "Take these images channels first");
  addNames(app, arguments, "--outputs-as-nchw", options.outputsAsNchw,
           "Give these images channels first");
  app.add_option("--report", command.report, "Also write a report")->type_name("FILE.json");
  app.add_option("--dump-ir", options.dumpFolder, "Write the graph after each stage")
      ->type_name("DIR");
  app.add_flag("-v,--verbose", arguments.verbose, "Show each stage as it ends");
}

void addTensorFlowOptions(CLI::App& app, Arguments& arguments) {
  Options& options = arguments.command.options;
  for (CLI::Option* option : {
           addNames(app, arguments, "--tag", options.tags, "The tags of a SavedModel's graph"),
           app.add_option("--signature_def,--signature", options.signature,
                          "A SavedModel's or TFLite file's signature")
               ->type_name("NAME"),
           addNames(app, arguments, "--use_default", options.useDefault,
                    "Placeholders that keep their default"),
           addNames(app, arguments, "--ignore_default", options.ignoreDefault,
                    "Placeholders that lose their default"),
           addRepeatable(app, "--saved-model,--graphdef,--input,--checkpoint,--keras,--tflite",
                         arguments.models, "MODEL", "The same as MODEL"),
           app.add_flag("--large_model")
               ->description("No effect: weights past 2 GB always go to a second file"),
           app.add_flag("--dequantize")->description("No effect: it concerns only TFLite sources"),
       })
    option->group(kTensorFlowGroup);
  for (const auto& [name, instead] : kNotOffered) {
    const auto advise = [&arguments, name = name, instead = instead](const std::string&) {
      arguments.advice.push_back(fmt::format("tf2onnx's {} is not offered; {}", name, instead));
    };
    app.add_option_function<std::string>(name, advise)->expected(0, 1)->group("");
  }
}

Result<Target> parseTarget(const std::string& name) {
  if (name == "onnx") return Target::Onnx;
  if (name == "tflite") return Target::Tflite;
  if (name == "tflite-micro") return Target::TfliteMicro;
  return refuse(Reason::Usage, {},
                "--target is onnx, tflite or tflite-micro. tf2onnx's --target is not offered; "
                "leave it out: an ONNX result is the same for every runtime");
}

Result<Command> interpret(Arguments& arguments) {
  Command& command = arguments.command;
  Options& options = command.options;
  if (!arguments.advice.empty()) return refuse(Reason::Usage, {}, "{}", arguments.advice[0]);
  if (!command.model.empty()) arguments.models.push_back(command.model);
  if (arguments.models.size() > 1) return refuse(Reason::Usage, {}, "name only one model");
  if (arguments.models.empty()) return refuse(Reason::Usage, {}, "MODEL is required");
  command.model = arguments.models[0];
  if (command.verb == Command::Verb::Convert && command.output.empty())
    return refuse(Reason::Usage, {}, "-o OUT.onnx is required, or -o OUT.tflite");
  if (arguments.target) {
    CF_ASSIGN(options.target, parseTarget(*arguments.target));
  }
  if (!arguments.quantize.empty())
    options.quantize = arguments.quantize == "int8" ? Quantization::Int8 : Quantization::Float16;
  CF_ASSIGN(options.inputs, parseNames("--inputs", arguments.inputs, &options.shapes));
  for (const auto& [name, list] : arguments.nameLists) {
    // To tf2onnx, an empty --tag means no tag.
    if (name == "--tag" && list.typed == Lists{""}) continue;
    CF_ASSIGN(*list.target, parseNames(name, list.typed));
  }
  for (const std::string& text : arguments.shapes) {
    CF_ASSIGN(options.shapes.emplace_back(), parseShape(text));
  }
  if (arguments.verbose)
    options.onProgress = [](std::string_view stage, int64_t nodes) {
      std::cerr << fmt::format("stage   {}: {} nodes\n", stage, nodes);
    };
  return command;
}

void addOpsOptions(CLI::App& app, Command& command) {
  Lists keys;
  for (const SupportedSet& set : supportedSets()) keys.push_back(set.key);
  app.add_option("SET", command.opsKey, "List only these, one on each line")
      ->check(CLI::IsMember(keys));
  app.add_flag("--markdown", command.opsAsMarkdown, "As docs/operators.md has them");
}

ExitStatus complain(const std::string& message) {
  std::cerr << "cellfuse: error [usage]\n  " << printable(message)
            << "\n  note: --help lists the commands and options\n";
  return kWrongUsage;
}

}  // namespace

std::variant<Command, ExitStatus> parseCommandLine(int argc, const char* const* argv) {
  CLI::App app("Converts recurrent networks to ONNX or TFLite, with every LSTM, GRU and RNN fused.",
               "cellfuse");
  app.set_version_flag("--version", fmt::format("cellfuse {}", version()));
  app.require_subcommand(0, 1);
  Arguments arguments;

  CLI::App& convert = *app.add_subcommand("convert", "Convert a model");
  convert.add_option("-o,--output", arguments.command.output, "The file to write")
      ->type_name("OUT.onnx|OUT.tflite");
  CLI::App& inspect = *app.add_subcommand(
      "inspect", "Show the inputs, the outputs, and which layers would be fused");
  for (CLI::App* verb : {&convert, &inspect}) {
    addGeneralOptions(*verb, arguments);
    addTensorFlowOptions(*verb, arguments);
  }
  CLI::App& ops = *app.add_subcommand("ops", "List the operators and layers that are converted");
  addOpsOptions(ops, arguments.command);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kSuccess;
  } catch (const CLI::ParseError& error) {
    return complain(error.what());
  }
  if (app.get_subcommands().empty())
    return complain("a command is required: convert, inspect or ops");
  if (ops.parsed()) {
    arguments.command.verb = Command::Verb::Ops;
    return arguments.command;
  }
  if (inspect.parsed()) arguments.command.verb = Command::Verb::Inspect;
  Result<Command> command = interpret(arguments);
  if (!command) return complain(command.error().message);
  return *std::move(command);
}

}  // namespace cellfuse::cli
