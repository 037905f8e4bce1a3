// The layers' functions and the constants.

#include <algorithm>
#include <span>

#include "files/source_code.h"
#include "targets/c/names.h"
#include "targets/c/print/expressions.h"
#include "targets/c/print/nest.h"
#include "targets/c/print/print.h"

namespace cellfuse::c_writer {
namespace {

using Steps = std::span<const Step>;

// The steps of one layer, with the whole of each block among them.
Steps takeLayer(Steps& steps) {
  size_t count = 0;
  for (int depth = 0; count < steps.size(); ++count) {
    const Step& step = steps[count];
    if (depth == 0 && !step.layer.empty() && step.layer != steps[0].layer) break;
    depth += step.kind == Step::Kind::Loop || step.kind == Step::Kind::Branch;
    depth -= step.kind == Step::Kind::End;
  }
  return std::exchange(steps, steps.subspan(count)).first(count);
}

class Layers {
 public:
  Layers(Program& program, const MemoryPlan& plan, const std::string& name)
      : program_(program), plan_(plan) {
    for (const char* exported : {"_memory_size", "_init", "_run", "_error", "_output_shapes"})
      names_.reserve(name + exported);
    for (BufferId id = 0; id < std::ssize(program.buffers); ++id)
      byName_[program.buffers[id].name] = id;
    for (Steps rest = program.steps; !rest.empty();) print(takeLayer(rest));
  }

  Code code;
  Strings calls;
  std::set<BufferId> constants;

 private:
  void printStep(const Step& step, Code& body) {
    switch (step.kind) {
      case Step::Kind::Nest:
        return printNest(*step.nest, program_, body);
      case Step::Kind::Product:
        return body.add(step.text + (step.nest ? addFinish(step) : "NULL") + ");");
      case Step::Kind::Call:
      case Step::Kind::Control:
        return body.add(step.text);
      case Step::Kind::Loop:
      case Step::Kind::Branch:
        return body.open(step.text);
      case Step::Kind::Else:
        return body.openElse();
      case Step::Kind::End:
        return body.close();
    }
  }

  std::string addFinish(const Step& product) {
    std::string name = names_.add("finish_", product.layer);
    code.open(fmt::format("static void {}(float *y, cf_size y_row, cf_size rows, cf_size columns)",
                          name));
    printFinish(*product.nest, program_, code);
    code.close("}\n\n");
    return name;
  }

  // Declares the buffers and the sizes that the body names, and returns the ports that it needs.
  std::set<BufferId> declare(const std::set<std::string>& used, Code& declarations) {
    for (const Sizes::Parameter& size : program_.sizes.parameters())
      if (used.contains(size.name))
        declarations.add(fmt::format("const cf_size {0} = m->{0};", size.name));
    std::set<BufferId> buffers, ports;
    for (const std::string& name : used)
      if (byName_.contains(name)) buffers.insert(byName_.at(name));
    for (const BufferId id : buffers) {
      const Buffer& buffer = program_.buffers[id];
      const BufferId host = program_.hostOf(id);
      if (buffer.role == Buffer::Role::Constant) {
        constants.insert(id);
      } else if (plan_.has(host)) {
        declarations.add(fmt::format("{0} *const {1} = ({0} *)({2});", typeNameOf(buffer.dtype),
                                     buffer.name, placeOf(plan_, host)));
      } else {
        ports.insert(host);
        if (host != id)
          declarations.add(fmt::format("{} *const {} = {};", typeNameOf(buffer.dtype), buffer.name,
                                       program_.buffers[host].name));
      }
    }
    return ports;
  }

  void print(Steps steps) {
    const Location& layer = steps[0].layer;
    Code body(/*isPart=*/true);
    for (const Location* shown = &layer; const Step& step : steps) {
      if (step.kind < Step::Kind::Else && !step.layer.empty() && step.layer != *shown)
        body.add(fmt::format("/* {} */", commentTextFor(*(shown = &step.layer))));
      printStep(step, body);
    }
    const std::set<std::string> used = identifiersIn(body.text());
    Code declarations(/*isPart=*/true);
    std::string parameters, arguments;
    for (const BufferId port : declare(used, declarations)) {
      parameters += ", " + parameterFor(program_.buffers[port]);
      arguments += ", " + program_.buffers[port].name;
    }
    if (!used.contains("m") && !identifiersIn(declarations.text()).contains("m"))
      declarations.add("(void)m;");
    const std::string name = names_.add("layer_", layer);
    if (!layer.empty()) code.add(fmt::format("/* {} */", commentTextFor(layer)));
    code.open(fmt::format("CF_OUTLINE void {}(cf_model *m{})", name, parameters));
    code.add(declarations.text() + body.text());
    code.close("}\n\n");
    calls.push_back(fmt::format(
        "{}{}(m{});", mayHaveFailed_ ? "if (!(m->error & CF_BAD_SIZES)) " : "", name, arguments));
    mayHaveFailed_ |= used.contains("CF_BAD_SIZES");
  }

  Program& program_;
  const MemoryPlan& plan_;
  Names names_;
  std::map<std::string, BufferId> byName_;
  bool mayHaveFailed_ = false;
};

Status writeConstant(AtomicFile& file, const Buffer& constant) {
  constexpr size_t kBytesAtOnce = 1 << 20;
  constexpr int64_t kInOneLine = 16;
  const Tensor& data = constant.data;
  std::string text = fmt::format("static const {} {}[{}]{} = {{", typeNameOf(constant.dtype),
                                 constant.name, std::max<int64_t>(data.size(), 1),
                                 data.size() >= kInOneLine ? " CF_ALIGNED" : "");
  if (data.size() == 0) text += "0";
  for (int64_t i = 0; i < data.size(); ++i) {
    if (i % kInOneLine == 0) text += '\n';
    text.append(literalOf(data, i)) += ',';
    if (text.size() >= kBytesAtOnce) CF_TRY(file.append(std::exchange(text, {})));
  }
  return file.append(text + "};\n\n");
}

}  // namespace

Functions functionsOf(Program& program, const MemoryPlan& plan, const std::string& name) {
  const Layers layers(program, plan, name);
  return {modelStructOf(program, plan) + layers.code.text() +
              entryPointsOf(program, plan, name, layers.calls),
          {layers.constants.begin(), layers.constants.end()}};
}

Status writeSource(AtomicFile& file, const Program& program, const Functions& functions) {
  CF_TRY(file.append(
      "/* The kernels come first, then the weights, and last a function for each layer. */\n\n"
      "#include <math.h>\n#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n"
      "#include <string.h>\n\n"));
  CF_TRY(
      file.append(kernelsFor(functions.text + (functions.constants.empty() ? "" : "CF_ALIGNED"))));
  for (const BufferId id : functions.constants) CF_TRY(writeConstant(file, program.buffers[id]));
  return file.append(functions.text);
}

}  // namespace cellfuse::c_writer
