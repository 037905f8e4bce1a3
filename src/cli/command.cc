#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <iostream>

#include "cellfuse/cellfuse.h"
#include "cli/values.h"
#include "support/text.h"

namespace cellfuse::cli {
namespace {

using Lists = std::vector<std::string>;

/// The options as they were typed.
struct Arguments {
  Command command;
  Lists inputs;
  Lists outputs;
  Lists shapes;
};

CLI::Option* addRepeatable(CLI::App& app, const std::string& name, Lists& values,
                           const std::string& syntax, const std::string& help) {
  // With CLI11's own lists, a value in square brackets would be taken apart.
  const auto collect = [&values](const std::string& value) { values.push_back(value); };
  return app.add_option_function<std::string>(name, collect, help)
      ->trigger_on_parse()
      ->type_name(syntax);
}

void addSharedOptions(CLI::App& app, Arguments& arguments) {
  Command& command = arguments.command;
  Options& options = command.options;
  app.add_option("MODEL", command.model, "The model's file or folder")->type_name("");
  addRepeatable(app, "--inputs", arguments.inputs, "A,B", "Cut the graph at these tensors");
  addRepeatable(app, "--outputs", arguments.outputs, "C,D", "End the graph at these tensors");
  addRepeatable(app, "--shape", arguments.shapes, "NAME=1,T,40",
                "An input's shape; a word is a symbolic size. Repeatable");
  app.add_option("--opset", options.opset, "13 or later; by default 17, or an ONNX source's own")
      ->type_name("N");
  app.add_flag("--strict", options.strict, "Refuse rather than warn if the result is not exact");
  app.add_option("--report", command.report, "Also write a report")->type_name("FILE.json");
  app.add_option("--dump-ir", options.dumpFolder, "Write the graph after each stage")
      ->type_name("DIR");
}

Result<Command> interpret(const Arguments& arguments) {
  Command command = arguments.command;
  Options& options = command.options;
  if (command.model.empty()) return refuse(Reason::Usage, {}, "MODEL is required");
  if (command.verb == Command::Verb::Convert && command.output.empty())
    return refuse(Reason::Usage, {}, "-o OUT.onnx is required");
  if (command.report.ends_with(".html"))
    return refuse(Reason::Usage, {}, "cellfuse does not write HTML reports yet; name a .json file");
  CF_ASSIGN(options.inputs, parseNames("--inputs", arguments.inputs, &options.shapes));
  CF_ASSIGN(options.outputs, parseNames("--outputs", arguments.outputs));
  for (const std::string& text : arguments.shapes) {
    CF_ASSIGN(options.shapes.emplace_back(), parseShape(text));
  }
  return command;
}

ExitStatus complain(const std::string& message) {
  std::cerr << "cellfuse: error [usage]\n  " << printable(message)
            << "\n  note: --help lists the commands and options\n";
  return kWrongUsage;
}

}  // namespace

std::variant<Command, ExitStatus> parseCommandLine(int argc, const char* const* argv) {
  CLI::App app("Converts recurrent networks to ONNX, with every LSTM, GRU and RNN fused.",
               "cellfuse");
  app.set_version_flag("--version", fmt::format("cellfuse {}", version()));
  app.require_subcommand(0, 1);
  Arguments arguments;

  CLI::App& convert = *app.add_subcommand("convert", "Convert a model");
  convert.add_option("-o,--output", arguments.command.output, "The file to write")
      ->type_name("OUT.onnx");
  addSharedOptions(convert, arguments);
  CLI::App& inspect = *app.add_subcommand(
      "inspect", "Show the inputs, the outputs, and which layers would be fused");
  addSharedOptions(inspect, arguments);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kSuccess;
  } catch (const CLI::ParseError& error) {
    return complain(error.what());
  }
  if (app.get_subcommands().empty()) return complain("a command is required: convert or inspect");
  if (inspect.parsed()) arguments.command.verb = Command::Verb::Inspect;
  Result<Command> command = interpret(arguments);
  if (!command) return complain(command.error().message);
  return *std::move(command);
}

}  // namespace cellfuse::cli
