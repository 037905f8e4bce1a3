#include "cli/command.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <iostream>
#include <map>

#include "cellfuse/cellfuse.h"
#include "cli/examples.h"
#include "cli/terminal.h"
#include "cli/values.h"
#include "support/suggest.h"

namespace cellfuse::cli {
namespace {

using Lists = std::vector<std::string>;

/// The options as they were typed.
struct Arguments {
  Command command;
  Lists models;
  Lists inputs;
  Lists shapes;
  Lists values;
  Lists timeAxes;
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

constexpr const char* kCommands = "convert, inspect or ops";
constexpr const char* kTensorFlowGroup = "TensorFlow, and tf2onnx's spellings";

constexpr std::pair<const char*, const char*> kNotOffered[] = {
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

void addInterfaceOptions(CLI::App& app, Arguments& arguments) {
  Options& options = arguments.command.options;
  app.option_defaults()->group("Inputs and outputs");
  addRepeatable(app, "--inputs", arguments.inputs, "A,B", "Cut the graph at these tensors");
  addNames(app, arguments, "--outputs", options.outputs, "End the graph at these tensors");
  addRepeatable(app, "--shape", arguments.shapes, "NAME=1,T,40",
                "An input's shape; a word is a symbolic size. Repeatable");
  addRepeatable(app, "--set", arguments.values, "NAME=VALUE",
                "Make an input a constant: 16000, true or [1,2]. Repeatable");
  addNames(app, arguments, "--rename-inputs", options.renameInputs, "New names for all the inputs");
  addNames(app, arguments, "--rename-outputs", options.renameOutputs,
           "New names for all the outputs");
  addNames(app, arguments, "--inputs-as-nchw", options.inputsAsNchw,
           "Take these images channels first");
  addNames(app, arguments, "--outputs-as-nchw", options.outputsAsNchw,
           "Give these images channels first");
}

void addResultOptions(CLI::App& app, Arguments& arguments) {
  Options& options = arguments.command.options;
  app.option_defaults()->group("The result");
  app.add_option("--target", arguments.target,
                 "onnx, openvino, tflite, tflite-micro or c; by default as OUT's name says")
      ->type_name("NAME");
  app.add_option("--opset", options.opset, "13 or later; by default 17, or an ONNX source's own")
      ->type_name("N");
  app.add_option("--quantize", arguments.quantize, "Store the weights in fewer bits")
      ->check(CLI::IsMember({"float16", "int8", "int16"}).description(""))
      ->type_name("float16|int8|int16");
  app.add_option("--calibration", options.calibration,
                 "For TFLite: sample inputs, .npz or .npy, to compute with integers")
      ->type_name("FILE")
      ->check([](const std::string& path) { return path.empty() ? "the name is empty" : ""; });
  app.add_flag("--integer-io", options.integerIo,
               "With --calibration: the inputs and outputs are integers too");
  app.add_flag("--stream", options.stream,
               "Take the input in chunks, and pass the state in and out");
  addRepeatable(app, "--time-axis", arguments.timeAxes, "NAME=N",
                "For --stream: an input's axis of time. Repeatable");
  app.add_flag("--no-fuse", options.noFuse,
               "For TFLite: write cells without fused operators or variable tensors");
  app.add_flag("--unroll", options.unroll, "For TFLite: write steps rather than a loop");
  app.add_flag("--assume-right-padded", options.assumeRightPadded,
               "Promise that masked steps only come last");
  app.add_flag("--reset-state", options.resetState, "Start each call from the saved state");
  app.add_flag("--drop-cell-clip", options.dropCellClip,
               "Leave out the clip on an LSTM's cell state, so that it fuses");
  app.add_flag("--dequantize", options.dequantize,
               "Give the plain float model of a quantised source");
  app.add_flag("--strict", options.strict,
               "Refuse quantised kernels that can only be approximated");
  app.add_flag("--require-fused", options.requireFused, "Fail if a recurrent layer is not fused");
}

void addReportOptions(CLI::App& app, Arguments& arguments) {
  Command& command = arguments.command;
  app.option_defaults()->group("What is shown");
  app.add_option("--report", command.report, "Also write a page, FILE.html, or the data, FILE.json")
      ->type_name("FILE");
  app.add_flag("-q,--quiet", command.isQuiet, "Show only warnings and errors");
  app.add_flag("-v,--verbose", arguments.verbose, "Show each stage as it ends");
  app.add_option("--stop-after", command.options.stopAfter,
                 "With --dump-ir: stop after this many patches")
      ->type_name("N");
  app.add_option("--dump-ir", command.options.dumpFolder, "Write the graph after each stage")
      ->type_name("DIR");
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
           addRepeatable(app,
                         "--saved-model,--graphdef,--input,--checkpoint,--keras,--tflite,--tfjs",
                         arguments.models, "MODEL", "The same as MODEL"),
           app.add_flag("--large_model")
               ->description("No effect: weights past 2 GB always go to a second file"),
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
  constexpr std::pair<const char*, Target> kTargets[] = {{"onnx", Target::Onnx},
                                                         {"openvino", Target::OpenVino},
                                                         {"tflite", Target::Tflite},
                                                         {"tflite-micro", Target::TfliteMicro},
                                                         {"c", Target::C}};
  Suggestions suggestions(name);
  for (const auto& [known, target] : kTargets) {
    if (name == known) return target;
    suggestions.consider(known);
  }
  return suggestions.addTo(
      refuse(Reason::Usage, {}, "--target is onnx, openvino, tflite, tflite-micro or c")
          .advise("tf2onnx's --target is not offered; leave the option out"));
}

bool namesPage(const std::string& path) {
  const std::string extension =
      CLI::detail::to_lower(std::filesystem::path(path).extension().string());
  return extension == ".html" || extension == ".htm";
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
    return refuse(Reason::Usage, {}, "-o OUT.onnx is required, or -o OUT.tflite or OUT.c");
  command.isReportHtml = options.pictures = namesPage(command.report);

  if (arguments.target) {
    CF_ASSIGN(options.target, parseTarget(*arguments.target));
  }
  if (!arguments.quantize.empty())
    options.quantize = arguments.quantize == "int8"    ? Quantization::Int8
                       : arguments.quantize == "int16" ? Quantization::Int16
                                                       : Quantization::Float16;
  CF_ASSIGN(options.inputs, parseNames("--inputs", arguments.inputs, &options.shapes));
  for (const auto& [name, list] : arguments.nameLists) {
    // To tf2onnx, an empty --tag means no tag.
    if (name == "--tag" && list.typed == Lists{""}) continue;
    CF_ASSIGN(*list.target, parseNames(name, list.typed));
  }
  for (const std::string& text : arguments.shapes) {
    CF_ASSIGN(options.shapes.emplace_back(), parseShape(text));
  }
  for (const std::string& text : arguments.values) {
    CF_ASSIGN(options.values.emplace_back(), parseValue(text));
  }
  for (const std::string& text : arguments.timeAxes) {
    CF_ASSIGN(options.timeAxes.emplace_back(), parseTimeAxis(text));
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

/// For the first argument that no option took.
Refusal unexpected(const CLI::App& program) {
  Lists extras = program.remaining(true);
  std::erase(extras, "--");
  if (extras.empty()) extras.emplace_back("--");
  const auto option =
      std::ranges::find_if(extras, [](const std::string& extra) { return extra.starts_with('-'); });
  const std::vector<CLI::App*> given = program.get_subcommands();
  if (given.empty()) {
    const std::string& word = extras.front();
    if (word == "compare")
      return refuse(Reason::Usage, {}, "'compare' needs the Python package")
          .note("install the wheel, then run: python -m cellfuse compare SOURCE CONVERTED");
    Suggestions suggestions(word);
    for (const char* known : {"convert", "inspect", "ops", "--help", "--version"})
      suggestions.consider(known);
    Refusal refusal = refuse(Reason::Usage, {}, "'{}' is not a command: {}", word, kCommands);
    if (std::error_code error; std::filesystem::exists(word, error))
      return std::move(refusal).note(fmt::format("try: cellfuse convert {} -o OUT.onnx", word));
    return suggestions.addTo(refusal);
  }
  const CLI::App& verb = *given.front();
  if (option == extras.end()) {
    Refusal refusal = refuse(Reason::Usage, {}, "'{}' is one argument too many", extras.front());
    if (verb.get_name() == "convert")
      refusal.notes.emplace_back("the file to write comes after -o");
    return refusal;
  }
  const std::string name = option->substr(0, option->find('='));
  Suggestions suggestions(name);
  for (const CLI::Option* known : verb.get_options())
    for (const std::string& spelling : known->get_lnames())
      if (!known->get_group().empty()) suggestions.consider("--" + spelling);
  Refusal refusal = refuse(Reason::Usage, {}, "{} has no option {}", verb.get_name(), name);
  if (verb.get_name() == "inspect" && (name == "-o" || name == "--output"))
    return std::move(refusal).note("inspect writes no model; convert does");
  return suggestions.addTo(refusal);
}

ExitStatus complain(const CLI::App& program, Refusal refusal) {
  const std::vector<CLI::App*> given = program.get_subcommands();
  refusal.notes.push_back(given.empty()
                              ? "cellfuse --help lists the commands, with examples"
                              : fmt::format("cellfuse {} --help lists the options, with examples",
                                            given.front()->get_name()));
  std::cerr << problemsOf({.sourcePath = "cellfuse", .error = refusal}, colourFor(STDERR_FILENO));
  return kWrongUsage;
}

}  // namespace

std::variant<Command, ExitStatus> parseCommandLine(int argc, const char* const* argv) {
  CLI::App app(
      "Converts recurrent networks to ONNX, TFLite or C, with every LSTM, GRU and RNN fused.",
      "cellfuse");
  app.set_help_flag("-h,--help", "Show this help");
  app.set_version_flag("--version", fmt::format("cellfuse {}", version()), "Show the version");
  app.require_subcommand(0, 1);
  app.allow_extras();  // To say more about them than CLI11 would.
  app.footer(kProgramExamples);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  Arguments arguments;

  CLI::App& convert = *app.add_subcommand("convert", "Convert a model")->footer(kConvertExamples);
  convert
      .add_option("-o,--output", arguments.command.output,
                  "The file to write: OUT.onnx, OUT.tflite or OUT.c. Required")
      ->type_name("OUT");
  CLI::App& inspect =
      *app.add_subcommand("inspect",
                          "Show the inputs, the outputs, and which layers would be fused")
           ->footer(kInspectExamples);
  for (CLI::App* verb : {&convert, &inspect}) {
    verb->add_option("MODEL", arguments.command.model,
                     "An ONNX, TensorFlow, Keras, TensorFlow.js, TFLite or CNTK file or folder")
        ->type_name("");
    verb->add_option("--weights", arguments.command.options.weights,
                     "The weights of a Keras model's JSON, if they do not lie beside it")
        ->type_name("FILE");
    addInterfaceOptions(*verb, arguments);
    addResultOptions(*verb, arguments);
    addReportOptions(*verb, arguments);
    addTensorFlowOptions(*verb, arguments);
  }
  CLI::App& ops = *app.add_subcommand("ops", "List the operators and layers that are converted")
                       ->footer(kOpsExamples);
  addOpsOptions(ops, arguments.command);
  for (CLI::App* verb : {&convert, &inspect, &ops}) verb->group("Commands");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kSuccess;
  } catch (const CLI::ParseError& error) {
    return complain(app, refuse(Reason::Usage, {}, "{}", error.what()));
  }
  if (app.remaining_size(true) > 0) return complain(app, unexpected(app));
  if (app.get_subcommands().empty())
    return complain(app, refuse(Reason::Usage, {}, "a command is required: {}", kCommands));
  if (ops.parsed()) {
    arguments.command.verb = Command::Verb::Ops;
    return arguments.command;
  }
  if (inspect.parsed()) arguments.command.verb = Command::Verb::Inspect;
  Result<Command> command = interpret(arguments);
  if (!command) return complain(app, command.error());
  return *std::move(command);
}

}  // namespace cellfuse::cli
