// The functions that a result exports, and the struct with which its memory starts.

#include <fmt/ranges.h>

#include <algorithm>

#include "targets/c/print/code.h"
#include "targets/c/print/print.h"

namespace cellfuse::c_writer {
namespace {

bool hasRandomNumbers(const Program& program) {
  return std::ranges::any_of(program.steps, [](const Step& step) {
    return step.text.find("m->random") != std::string::npos;
  });
}

class EntryPoints {
 public:
  EntryPoints(Program& program, const MemoryPlan& plan, const std::string& name)
      : program_(program),
        sizes_(program.sizes),
        plan_(plan),
        interface_(program, name),
        isOpen_(!sizes_.parameters().empty()) {}

  std::string text(const Strings& calls) {
    if (isOpen_) {
      printSetSizes();
      printLayOut();
      printOutputShapes();
    }
    printMemorySize();
    printInit();
    printRun(calls);
    code_.add(interface_.error + " { return ((const cf_model *)memory)->error; }");
    // Only now has every size been written.
    return prologue() + code_.text();
  }

 private:
  std::string prologue() const {
    Code code;
    code.add("#ifdef __cplusplus\nextern \"C\" {\n#endif");
    for (const std::string& function : {interface_.memorySize, interface_.init, interface_.run,
                                        interface_.error, interface_.outputShapes})
      if (!function.empty()) code.add(function + ";");
    code.add("#ifdef __cplusplus\n}\n#endif\n\n");
    if (!isOpen_) return code.text() + widthCheck();
    code.add("/* Whether all arithmetic on sizes up to these is safe from overflow. */");
    code.open(fmt::format("static bool cf_can_address({})", interface_.sizeParameters.substr(2)));
    code.add(fmt::format("return {} <\n    (float)PTRDIFF_MAX / 2;", sizes_.magnitude()));
    code.close("}\n\n");
    return code.text();
  }

  // With fixed sizes, the compiler can tell what cf_can_address() does.
  std::string widthCheck() const {
    const int64_t largest = std::max(sizes_.fixedMagnitude(), plan_.fixedBytes);
    if (largest <= INT16_MAX) return {};
    return fmt::format(
        "#if PTRDIFF_MAX < {}\n#error \"The model's sizes are too large for this machine.\"\n"
        "#endif\n\n",
        largest);
  }

  // The parameters are signed inside, where sizes are subtracted.
  void openWithSizes(std::string_view head) {
    std::string parameters;
    for (const Sizes::Parameter& size : sizes_.parameters()) parameters += ", cf_size " + size.name;
    code_.open(fmt::format("{}(cf_model *m{})", head, parameters));
  }

  std::string signedArguments() const {
    std::string arguments;
    for (const Sizes::Parameter& size : sizes_.parameters()) arguments += ", (cf_size)" + size.name;
    return arguments;
  }

  std::string canAddress() const {
    return fmt::format("cf_can_address({})", interface_.sizeArguments.substr(2));
  }

  void printSetSizes() {
    code_.add("/* False if the model cannot take these sizes. */");
    openWithSizes("static bool cf_set_sizes");
    for (const auto& size : sizes_.parameters()) code_.add(fmt::format("m->{0} = {0};", size.name));
    for (const std::string& line : sizes_.preamble) code_.add(line);
    code_.add("return true;");
    code_.close("}\n\n");
  }

  void printLayOut() {
    code_.add("/* Places the buffers for sizes up to these, and returns where they end. */");
    openWithSizes("static cf_size cf_lay_out");
    for (const auto& size : sizes_.parameters())
      code_.add(fmt::format("m->largest_{0} = {0};", size.name));
    code_.add(fmt::format("cf_size end = {};", plan_.fixedBytes));
    for (size_t slot = 0; slot < plan_.slots.size(); ++slot) {
      std::string bytes;
      for (const Dim& one : plan_.slots[slot]) {
        bytes = bytes.empty() ? sizes_.text(one)
                              : fmt::format("cf_max({}, {})", bytes, sizes_.text(one));
        sizes_.reserve(one + 64);
      }
      code_.add(fmt::format("m->slots[{}] = end;\nend += cf_whole_lines({});", slot, bytes));
    }
    sizes_.reserve(plan_.fixedBytes);
    code_.add("return end;");
    code_.close("}\n\n");
  }

  void printOutputShapes() {
    code_.open(interface_.outputShapes);
    code_.add("cf_model model;\ncf_model *m = &model;");
    code_.add(fmt::format("if (!{} || !cf_set_sizes(m{})) return false;", canAddress(),
                          signedArguments()));
    int count = 0;
    std::map<std::string, Dim> fields;
    for (const auto& size : sizes_.parameters()) fields[size.name] = Dim::symbol("m->" + size.name);
    for (const std::string& name : sizes_.variables())
      fields[Dim::symbol("m->" + name).str()] = Dim::symbol("m->" + name);
    for (const PortInfo& port : program_.outputs)
      for (const Dim& size : port.sizes)
        code_.add(fmt::format("shapes[{}] = (size_t)({});", count++,
                              sizes_.text(substituted(size, fields))));
    code_.add(count == 0 ? "(void)shapes;\nreturn true;" : "return true;");
    code_.close("}\n\n");
  }

  void printMemorySize() {
    code_.open(interface_.memorySize);
    code_.add(isOpen_
                  ? fmt::format("cf_model model;\nreturn {} ? (size_t)cf_lay_out(&model{}) : 0;",
                                canAddress(), signedArguments())
                  : fmt::format("return {};", plan_.fixedBytes));
    code_.close("}\n\n");
  }

  void printInit() {
    code_.open(interface_.init);
    // The memory may then be null.
    if (isOpen_) code_.add(fmt::format("if (!{}) return;", canAddress()));
    code_.add("cf_model *m = (cf_model *)memory;");
    // The states start from zeros. With the scratch cleared too, no run reads uninitialised bytes.
    if (isOpen_) {
      code_.add(fmt::format("memset(m, 0, (size_t)cf_lay_out(m{}));", signedArguments()));
      code_.add(fmt::format("cf_lay_out(m{});", signedArguments()));
    } else {
      code_.add(fmt::format("memset(m, 0, {});", plan_.fixedBytes));
    }
    code_.close("}\n\n");
  }

  void printGuard() {
    Strings faults;
    for (const auto& size : sizes_.parameters())
      faults.push_back(fmt::format("{0} > (size_t)m->largest_{0}", size.name));
    for (const std::string& name : program_.steadyParameters)
      faults.push_back(fmt::format("(m->has_run && {0} != (size_t)m->steady_{0})", name));
    faults.push_back(fmt::format("!cf_set_sizes(m{})", signedArguments()));
    code_.open(fmt::format("if ({})", fmt::join(faults, " ||\n    ")));
    code_.add("m->error = CF_BAD_SIZES;\nreturn;");
    code_.close();
    for (const std::string& name : program_.steadyParameters)
      code_.add(fmt::format("m->steady_{0} = m->{0};", name));
    if (!program_.steadyParameters.empty()) code_.add("m->has_run = true;");
  }

  void printRun(const Strings& calls) {
    code_.open(interface_.run);
    code_.add("cf_model *m = (cf_model *)memory;\nm->error = 0;");
    const std::set<std::string> used = identifiersIn(fmt::format("{}", fmt::join(calls, " ")));
    for (const std::vector<PortInfo>* ports : {&program_.inputs, &program_.outputs})
      for (const PortInfo& port : *ports)
        if (const std::string& name = program_.buffers[port.buffer].name; !used.contains(name))
          code_.add(fmt::format("(void){};", name));
    if (isOpen_) printGuard();
    if (program_.isRecurrent) code_.add("const cf_mode mode = cf_flush_denormals();");
    for (const std::string& call : calls) code_.add(call);
    if (program_.isRecurrent) code_.add("cf_set_mode(mode);");
    code_.close("}\n\n");
  }

  Program& program_;
  Sizes& sizes_;
  const MemoryPlan& plan_;
  Interface interface_;
  bool isOpen_;
  Code code_;
};

// The declarations of the fields, but for the slots.
Strings fieldsOf(const Program& program) {
  Strings fields{"int error;"};
  if (hasRandomNumbers(program)) fields.emplace_back("uint64_t random;");
  for (const Sizes::Parameter& size : program.sizes.parameters())
    for (const char* prefix : {"", "largest_"})
      fields.push_back(fmt::format("cf_size {}{};", prefix, size.name));
  for (const std::string& name : program.steadyParameters)
    fields.push_back(fmt::format("cf_size steady_{};", name));
  if (!program.steadyParameters.empty()) fields.emplace_back("bool has_run;");
  for (const std::string& name : program.sizes.variables())
    fields.push_back(fmt::format("cf_size {};", name));
  return fields;
}

}  // namespace

size_t fieldCountOf(const Program& program) { return fieldsOf(program).size(); }

std::string modelStructOf(const Program& program, const MemoryPlan& plan) {
  Code code;
  code.add("/* The start of an instance's memory. Its buffers follow. */");
  code.open("typedef struct");
  for (const std::string& field : fieldsOf(program)) code.add(field);
  if (!plan.slots.empty()) code.add(fmt::format("cf_size slots[{}];", plan.slots.size()));
  code.close("} cf_model;\n\n");
  return code.text();
}

std::string placeOf(const MemoryPlan& plan, BufferId id) {
  return plan.offsets.contains(id) ? fmt::format("(char *)m + {}", plan.offsets.at(id))
                                   : fmt::format("(char *)m + m->slots[{}]", plan.slotOf.at(id));
}

std::string entryPointsOf(Program& program, const MemoryPlan& plan, const std::string& name,
                          const Strings& calls) {
  return EntryPoints(program, plan, name).text(calls);
}

}  // namespace cellfuse::c_writer
