// The header, which documents the result. python/cellfuse/_compare/c_model.py reads its table.

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "files/source_code.h"
#include "targets/c/print/code.h"
#include "targets/c/print/expressions.h"
#include "targets/c/print/print.h"

namespace cellfuse::c_writer {
namespace {

std::string capitalsOf(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::toupper(c); });
  return text;
}

// "float[1][n_T][40]". A size without a short formula in the parameters is "?".
std::string arrayTypeOf(Program& program, const PortInfo& port) {
  const DType dtype = program.buffers[port.buffer].dtype;
  std::string type(dtype == DType::F16 ? "float16" : typeNameOf(dtype));
  for (const Dim& size : port.sizes) {
    std::string text = program.sizes.text(size);
    std::erase(text, ' ');
    type += fmt::format("[{}]", text.find_first_of("(>") == std::string::npos ? text : "?");
  }
  return type;
}

std::string tableOfPorts(Program& program) {
  std::vector<Strings> rows;
  for (const std::vector<PortInfo>* ports : {&program.inputs, &program.outputs})
    for (const PortInfo& port : *ports)
      rows.push_back({program.buffers[port.buffer].name, arrayTypeOf(program, port),
                      commentTextFor(port.name)});
  size_t widths[2] = {};
  for (const Strings& row : rows)
    for (const int column : {0, 1}) widths[column] = std::max(widths[column], row[column].size());
  std::string text =
      " * The ports are row-major arrays that must not overlap. In the model's order:\n";
  for (const Strings& row : rows)
    text +=
        fmt::format(" *   {:{}}  {:{}}  \"{}\"\n", row[0], widths[0], row[1], widths[1], row[2]);
  if (program.sizes.parameters().empty()) return text;
  text += " * The open sizes:\n";
  for (const auto& [name, meaning] : program.sizes.parameters())
    text += fmt::format(" *   {}  {}{}\n", name, commentTextFor(meaning),
                        program.steadyParameters.contains(name)
                            ? "; the state has it, so it must not change between runs"
                            : "");
  return text;
}

}  // namespace

std::string parameterFor(const Buffer& port) {
  return fmt::format("{}{} *{}", port.role == Buffer::Role::Input ? "const " : "",
                     typeNameOf(port.dtype), port.name);
}

Interface::Interface(const Program& program, const std::string& name) {
  for (const Sizes::Parameter& parameter : program.sizes.parameters()) {
    sizeParameters += ", size_t " + parameter.name;
    sizeArguments += ", " + parameter.name;
  }
  std::string ports;
  for (const std::vector<PortInfo>* side : {&program.inputs, &program.outputs})
    for (const PortInfo& port : *side) ports += ", " + parameterFor(program.buffers[port.buffer]);
  const bool isOpen = !sizeParameters.empty();
  memorySize =
      fmt::format("size_t {}_memory_size({})", name, isOpen ? sizeParameters.substr(2) : "void");
  init = fmt::format("void {}_init(void *memory{})", name, sizeParameters);
  run = fmt::format("void {}_run(void *memory{}{})", name, sizeParameters, ports);
  error = fmt::format("int {}_error(const void *memory)", name);
  if (isOpen)
    outputShapes = fmt::format("bool {}_output_shapes(size_t *shapes{})", name, sizeParameters);
}

std::string headerOf(Program& program, const MemoryPlan& plan, const std::string& name,
                     const Strings& remarks) {
  const Interface interface(program, name);
  const bool isOpen = !interface.outputShapes.empty();
  const std::string capitals = capitalsOf(name);
  Code code;
  std::string comment = "/*\n" + tableOfPorts(program);
  for (const std::string& remark : remarks) comment += " * " + commentTextFor(remark) + "\n";
  code.add(fmt::format("#ifndef CELLFUSE_{0}_H\n#define CELLFUSE_{0}_H\n\n", name));
  code.add("#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n\n");
  code.add("#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
  if (isOpen) {
    code.add(
        "/* The bytes of memory for sizes up to these. 0 if they are too large to address. */");
  } else {
    code.add("/* The bytes of memory that one instance needs for its state and its scratch. */");
    code.add(fmt::format("#define {}_MEMORY_SIZE {}", capitals, plan.fixedBytes));
  }
  code.add(interface.memorySize + ";\n\n");
  code.add(
      "/* Starts an instance, or starts it again. The memory is yours, aligned to 64 bytes. */");
  if (isOpen)
    code.add("/* The sizes are the largest that a run will get, as for the memory's size. */");
  code.add(interface.init + ";\n\n");
  code.add(
      "/* Runs the model once. It allocates nothing, takes no lock, and writes only to its memory\n"
      "   and its outputs. */");
  code.add(interface.run + ";\n\n");
  code.add("/* 0 if the last run went well, and else some of these bits. */");
  code.add(interface.error + ";");
  code.add(fmt::format(
      "/* The sizes are above those of init, or the model cannot take them. No output is valid. "
      "*/\n"
      "#define {0}_BAD_SIZES 1\n"
      "/* An index was out of range, or an integer was divided by zero. 0 was taken instead. */\n"
      "#define {0}_BAD_VALUE 2\n\n",
      capitals));
  if (isOpen) {
    code.add(
        "/* Writes the sizes of the first output, then those of the next, and so on. False if the\n"
        "   model cannot take these sizes. */");
    code.add(interface.outputShapes + ";\n\n");
  }
  code.add("#ifdef __cplusplus\n}\n#endif\n\n#endif");
  return comment + " */\n" + code.text();
}

}  // namespace cellfuse::c_writer
