#include "targets/tflite/integer/kept/kept.h"

#include <algorithm>
#include <map>

#include "ir/cell.h"
#include "read/tflite/ops/lowering.h"
#include "read/tflite/quantization.h"
#include "read/tflite/reader.h"
#include "read/tflite/schedule.h"
#include "targets/tflite/integer/integer.h"
#include "targets/tflite/integer/kept/operators.h"
#include "targets/tflite/integer/slots.h"
#include "targets/tflite/writer.h"

namespace cellfuse::tflite_writer::integer {
namespace {

using SignatureEntries = std::vector<lite::Signature::Entry>;

constexpr const char* kCalibrateAnew =
    "--quantize int8 --calibration FILE.npz quantises it anew, and --dequantize gives it in float";

// The one that the options speak of comes first.
std::vector<lite::Signature> signaturesToKeep(const lite::Model& model, const Options& options,
                                              Runtime runtime) {
  std::vector<lite::Signature> all = model.signatures;
  if (all.empty()) return {{.key = "serving_default"}};
  const std::string first = options.signature.empty() ? "serving_default" : options.signature;
  std::ranges::stable_partition(all, [&](const lite::Signature& one) { return one.key == first; });
  if (runtime == Runtime::Micro || !options.signature.empty() || !options.inputs.empty() ||
      !options.outputs.empty())
    all.resize(1);
  return all;
}

// The reader has found them all before.
Ids tensorsNamed(const Strings& names, const Subgraph& main, const SignatureEntries& entries) {
  Ids ids;
  for (const std::string& name : names) {
    const auto tensor = std::ranges::find(main.tensors, name, &Slot::name);
    const auto entry = std::ranges::find(entries, name, &lite::Signature::Entry::key);
    CF_ASSERT(tensor != main.tensors.end() || entry != entries.end());
    ids.push_back(tensor != main.tensors.end() ? static_cast<Id>(tensor - main.tensors.begin())
                                               : entry->tensor);
    if (main.tensors[ids.back()].isVariable || main.tensors[ids.back()].data)
      reject(cannotKeepIntegers(name, "a variable or a constant cannot be a port"));
  }
  return ids;
}

void cut(Subgraph& main, const Options& options, const lite::Signature& signature) {
  if (!options.outputs.empty())
    main.outputs = tensorsNamed(options.outputs, main, signature.outputs);
  if (options.inputs.empty()) return;
  main.inputs = tensorsNamed(options.inputs, main, signature.inputs);
  for (Operator& op : main.operators)
    for (Id& id : op.outputs)
      if (std::ranges::count(main.inputs, id) > 0) {
        Slot unread = main.tensors[id];
        unread.name += ";unread";
        id = main.add(std::move(unread));
      }
}

void resizeInputs(Subgraph& main, const Options& options, const SignatureEntries& entries) {
  for (const ShapeOption& option : options.shapes) {
    Shape& shape = main.tensors[tensorsNamed({option.input}, main, entries)[0]].type.shape;
    Dims dims;
    for (const Size& size : option.sizes)
      dims.push_back(std::holds_alternative<int64_t>(size) ? Dim(std::get<int64_t>(size)) : Dim());
    const auto fits = [](const Dim& given, const Dim& own) {
      return !own.isConstant() || given.sameAs(own);
    };
    if (!std::ranges::equal(dims, shape.dims(), fits))
      reject(cannotKeepIntegers(option.input, "they are made for the shape " + shape.str()));
    shape = dims;
  }
}

// Micro takes every size as the file has it.
void fixSizes(Subgraph& subgraph) {
  for (Slot& slot : subgraph.tensors) {
    Dims dims = slot.type.shape.dims();
    std::ranges::replace_if(dims, std::not_fn(&Dim::isConstant), Dim(1));
    slot.type.shape = dims;
  }
}

void clearVariables(Subgraph& subgraph, Runtime runtime) {
  const auto count = static_cast<Id>(subgraph.tensors.size());
  for (Id id = 0; id < count; ++id)
    if (subgraph.tensors[id].isVariable)
      subgraph.operators.insert(subgraph.operators.begin(), clearingOf(subgraph, id, runtime));
}

void addResources(Program& program) {
  for (const Subgraph& subgraph : program.subgraphs) {
    std::map<Id, std::string> names;
    for (const Operator& op : subgraph.operators) {
      if (op.code == Builtin::VAR_HANDLE)
        names[op.outputs.at(0)] = op.options.getString("shared_name");
      if (op.code != Builtin::ASSIGN_VARIABLE) continue;
      const std::string& name = names[op.inputs.at(0)];
      if (std::ranges::count(program.resources, name, &Resource::name) == 0)
        program.resources.push_back({.name = name, .type = subgraph.tensors[op.inputs.at(1)].type});
    }
  }
}

// By the ports' places. A port keeps its key unless it is renamed.
Strings keysOf(Subgraph& subgraph, const Ids& ports, const SignatureEntries& entries,
               const Strings& newNames) {
  Strings keys;
  for (const Id id : ports) {
    const auto entry = std::ranges::find(entries, id, &lite::Signature::Entry::tensor);
    if (!newNames.empty()) subgraph.tensors[id].name = newNames.at(keys.size());
    keys.emplace_back(newNames.empty() && entry != entries.end() ? entry->key
                                                                 : subgraph.tensors[id].name);
  }
  return keys;
}

SignaturePorts portsOf(const Strings& keys, const Ids& ids) {
  SignaturePorts ports;
  for (size_t i = 0; i < keys.size(); ++i) ports.emplace_back(keys[i], ids[i]);
  return ports;
}

Program keptProgramOf(const lite::Model& model, const Options& options, Runtime runtime) {
  const std::vector<lite::Signature> signatures = signaturesToKeep(model, options, runtime);
  std::vector<int> entries;
  entries.reserve(signatures.size());
  for (const lite::Signature& signature : signatures) entries.push_back(signature.subgraph);
  Program program = importProgram(model, entries);
  Subgraph& main = program.subgraphs.front();
  cut(main, options, signatures[0]);
  if (runtime == Runtime::Micro) std::ranges::for_each(program.subgraphs, fixSizes);
  resizeInputs(main, options, signatures[0].inputs);
  for (size_t i = 0; i < program.subgraphs.size(); ++i) {
    Subgraph& subgraph = program.subgraphs[i];
    if (options.resetState) clearVariables(subgraph, runtime);
    if (i >= signatures.size()) {
      dropUnread(subgraph);
      continue;
    }
    const Strings inputs = keysOf(subgraph, subgraph.inputs, signatures[i].inputs,
                                  i == 0 ? options.renameInputs : Strings());
    const Strings outputs = keysOf(subgraph, subgraph.outputs, signatures[i].outputs,
                                   i == 0 ? options.renameOutputs : Strings());
    dropUnread(subgraph);
    program.signatures.push_back({std::string(signatures[i].key), static_cast<uint32_t>(i),
                                  portsOf(inputs, subgraph.inputs),
                                  portsOf(outputs, subgraph.outputs)});
  }
  addResources(program);
  if (options.resetState && !program.resources.empty())
    reject(cannotKeepIntegers({}, "--reset-state cannot clear their resource variables"));
  return program;
}

void correctReport(const Program& program, Report& report) {
  report.integer = IntegerInfo{.ports = integerPortsOf(program)};
  report.check.reset();
  const Subgraph& main = program.subgraphs.front();
  const auto describe = [&](std::vector<TensorInfo>& infos, const Ids& ports) {
    for (size_t i = 0; i < ports.size(); ++i) {
      const Type& type = main.tensors[ports[i]].type;
      infos.at(i).dtype = nameOf(type.dtype);
      std::vector<Size>& sizes = infos[i].shape.emplace();
      for (const Dim& dim : type.shape.dims())
        sizes.push_back(dim.isConstant() ? Size(dim.value()) : Size());
    }
  };
  describe(report.inputs, main.inputs);
  describe(report.outputs, main.outputs);
}

Status checkOptionsForKept(const Options& options) {
  const std::pair<bool, const char*> changes[] = {
      {options.stream, "--stream"},
      {options.noFuse, "--no-fuse"},
      {options.unroll, "--unroll"},
      {options.quantize == Quantization::Float16, "--quantize float16"},
      {!options.values.empty(), "--set"},
      {!options.inputsAsNchw.empty(), "--inputs-as-nchw"},
      {!options.outputsAsNchw.empty(), "--outputs-as-nchw"}};
  for (const auto& [isAsked, option] : changes)
    if (isAsked) return cannotKeepIntegers({}, fmt::format("{} needs others", option));
  return ok();
}

void describeKeptLayers(std::vector<Layer>& layers) {
  for (Layer& layer : layers) {
    layer.error.reset();
    layer.isFasterUnfused = false;
    if (formNamed(layer.form) == CellForm::Operator) {
      layer.refusal.reset();
      if (layer.direction.empty()) layer.direction = "forward";
    } else if (!layer.refusal) {
      layer.direction.clear();
      layer.refusal =
          refuse(Reason::Precision, layer.name, "the source's integer operators are kept")
              .advise(kCalibrateAnew);
    }
  }
}

bool isIntegerKernel(const lite::Subgraph& graph, const lite::OperatorEntry& op) {
  return !op.outputs.empty() && graph.tensors[op.outputs[0]].isQuantized &&
         !lite::onlyMovesIntegers(graph, op);
}

bool hasIntegerKernels(const lite::Subgraph& graph) {
  return std::ranges::any_of(
      graph.operators, [&](const lite::OperatorEntry& op) { return isIntegerKernel(graph, op); });
}

bool outputsNeedIntegerKernels(const lite::Subgraph& graph) {
  const lite::Schedule schedule = lite::scheduleOf(
      graph, graph.inputs, graph.outputs, [](const lite::OperatorEntry&) { return false; });
  return std::ranges::any_of(schedule, [&](const lite::OperatorEntry* op) {
    return lite::hasLowering(*op) && isIntegerKernel(graph, *op);
  });
}

// Only a reading tells which operators a cut, or a subgraph that the model calls, will run.
bool readingMeetsIntegerKernels(const SharedBytes& file, ReadOptions read) {
  read.strict = false;
  try {
    return readTflite(file, read).integerKernels;
  } catch (const Refused&) {
    return true;  // The float form may still be readable.
  }
}

class IntegerCopier : public targets::Copier {
 public:
  IntegerCopier(const SharedBytes& file, ReadOptions read, const Options& options, Report& report)
      : file_(file),
        model_(lite::loadModel(file)),
        read_(std::move(read)),
        options_(options),
        report_(report),
        runtime_(report.target == Target::TfliteMicro ? Runtime::Micro : Runtime::LiteRt) {}

  bool isNeeded() const {
    if (std::ranges::none_of(model_.subgraphs, hasIntegerKernels)) return false;
    const bool isCut = !read_.inputs.empty() || !read_.outputs.empty();
    return (!isCut && outputsNeedIntegerKernels(model_.subgraphs[firstSignature().subgraph])) ||
           readingMeetsIntegerKernels(file_, read_);
  }

  // Cells are found only in the float form.
  ReadOptions readOptions() const override {
    ReadOptions read = read_;
    read.dequantize = true;
    if (read.signature.empty() && !model_.signatures.empty()) read.signature = firstSignature().key;
    return read;
  }

  void correctFindings() override {
    report_.warnings.clear();
    describeKeptLayers(report_.layers);
  }

  Status write(const targets::Destination& destination) override {
    try {
      const Program program = keptProgramOf(model_, options_, runtime_);
      if (runtime_ == Runtime::Micro) CF_TRY(checkKeptForMicro(program));
      correctReport(program, report_);
      CF_ASSIGN(report_.footprint, writeProgram(program, destination, runtime_));
      return ok();
    } catch (const Rejected& rejected) {
      return rejected.refusal;
    }
  }

 private:
  lite::Signature firstSignature() const {
    return signaturesToKeep(model_, options_, runtime_).front();
  }

  SharedBytes file_;
  lite::Model model_;
  ReadOptions read_;
  const Options& options_;
  Report& report_;
  Runtime runtime_;
};

}  // namespace

Refusal cannotKeepIntegers(const Location& where, const std::string& why) {
  return refuse(Reason::UnsupportedFeature, where,
                "the source's integer operators would be kept as they are, but {}", why)
      .advise(kCalibrateAnew);
}

Result<std::unique_ptr<targets::Copier>> integerCopierFor(const SharedBytes& file,
                                                          const ReadOptions& read,
                                                          const Options& options, Report& report) {
  using Pointer = std::unique_ptr<targets::Copier>;
  if (read.dequantize || !looksLikeTflite(file.view)) return Pointer();
  try {
    auto copier = std::make_unique<IntegerCopier>(file, read, options, report);
    if (!copier->isNeeded()) return Pointer();
    CF_TRY(checkOptionsForKept(options));
    return Pointer(std::move(copier));
  } catch (const Rejected&) {
    return Pointer();  // The reader says what is wrong.
  }
}

}  // namespace cellfuse::tflite_writer::integer
