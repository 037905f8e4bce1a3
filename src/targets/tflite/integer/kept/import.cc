#include <cstring>
#include <map>

#include "targets/tflite/integer/kept/operators.h"

namespace cellfuse::tflite_writer::integer {
namespace {

using enum tflite::BuiltinOperator;

Slot slotOf(const lite::TensorEntry& tensor, const SharedBytes& file) {
  const tflite::Tensor& table = *tensor.table;
  const tflite::QuantizationParameters* parameters = table.quantization();
  const bool isResource = tensor.type() == tflite::TensorType::RESOURCE;
  const DType dtype = isResource ? DType::I32 : tflite::dtypeOf(tensor.type());
  if (!isNumeric(dtype) || table.sparsity() || table.external_buffer() != 0 ||
      (parameters && parameters->details_type() != tflite::QuantizationDetails::NONE))
    reject(cannotKeepIntegers(tensor.name(), "this tensor's type or layout cannot be written"));
  const Ints sizes = tensor.dims();
  const Ints signature = lite::intsOf(table.shape_signature());
  const std::optional<int64_t> count = checkedElementCount(sizes);
  if (!count || (!tensor.data.empty() && byteSizeOf(dtype, *count) != tensor.data.size()))
    malformedAt(tensor.name(), "its data do not fit its shape");
  Dims dims(sizes.begin(), sizes.end());
  for (size_t axis = 0; axis < std::min(dims.size(), signature.size()); ++axis)
    if (signature[axis] < 0 && sizes[axis] == 1) dims[axis] = Dim();

  Slot slot{.type = {dtype, dims},
            .name = tensor.name(),
            .isVariable = tensor.isState,
            .isResource = isResource};
  if (!tensor.data.empty()) slot.data = Tensor::view(dtype, sizes, tensor.data, file.owner);
  if (parameters && parameters->scale()) {
    slot.scales.assign(parameters->scale()->begin(), parameters->scale()->end());
    slot.zeroPoints = lite::intsOf(parameters->zero_point());
    slot.scaledAxis = parameters->quantized_dimension();
  }
  return slot;
}

// Keeps a table of numbers, after its vtable, as bytes that may lie anywhere.
void copyTable(const void* table, std::string_view file, Attributes& options) {
  const auto* start = static_cast<const char*>(table);
  const auto* vtable = start - flatbuffers::ReadScalar<flatbuffers::soffset_t>(start);
  const auto sizeAt = [&](size_t place) {
    return flatbuffers::ReadScalar<flatbuffers::voffset_t>(vtable + place);
  };
  const size_t size = sizeAt(0) < 2 * sizeof(flatbuffers::voffset_t) ? 0 : sizeAt(2);
  if (size < sizeof(flatbuffers::soffset_t) || std::cmp_greater(size, file.end() - start))
    malformed("an operator's options are damaged");
  const auto padded = [](std::string bytes) {
    bytes.resize((bytes.size() + 3) / 4 * 4);
    return bytes;
  };
  const std::string head = padded({vtable, sizeAt(0)});
  std::string body = padded({start, size});
  const auto distance = static_cast<flatbuffers::soffset_t>(head.size());
  std::memcpy(body.data(), &distance, sizeof distance);
  options.set("table", head + body);
  options.set("table_start", distance);
}

class Importer {
 public:
  Importer(const lite::Model& model, std::vector<int> entries)
      : model_(model),
        root_(*tflite::GetModel(model.file.view.data())),
        order_(std::move(entries)) {}

  Program run() {
    while (program_.subgraphs.size() < order_.size())
      add(model_.subgraphs[order_[program_.subgraphs.size()]]);
    if (const auto* entries = root_.metadata())
      for (const tflite::Metadata* entry : *entries) addMetadata(*entry);
    return std::move(program_);
  }

 private:
  // Other tools' entries may speak of tensors by their numbers, which change.
  void addMetadata(const tflite::Metadata& entry) {
    const auto* buffers = root_.buffers();
    const std::string_view name = lite::textOf(entry.name());
    if (!name.starts_with("cellfuse.") || !buffers || entry.buffer() >= buffers->size()) return;
    if (const auto* text = buffers->Get(entry.buffer())->data())
      program_.metadata.emplace_back(name, std::string(text->begin(), text->end()));
  }

  void add(const lite::Subgraph& source) {
    Subgraph& subgraph = program_.subgraphs.emplace_back();
    subgraph.name = lite::textOf(root_.subgraphs()->Get(source.index)->name());
    subgraph.inputs = source.inputs;
    subgraph.outputs = source.outputs;
    for (const lite::TensorEntry& tensor : source.tensors)
      subgraph.add(slotOf(tensor, model_.file));
    for (const lite::OperatorEntry& entry : source.operators) {
      Operator op{.code = entry.code,
                  .inputs = entry.inputs,
                  .outputs = entry.outputs,
                  .loc = source.locationOf(entry),
                  .intermediates = entry.intermediates};
      const auto* codes = root_.operator_codes();
      op.options.set("version", std::max(codes->Get(entry.table->opcode_index())->version(), 1));
      addOptions(op, entry, subgraph);
      subgraph.operators.push_back(std::move(op));
    }
  }

  int placeOf(int source) {
    if (std::ranges::count(order_, source) == 0) order_.push_back(source);
    return static_cast<int>(std::ranges::find(order_, source) - order_.begin());
  }

  // Those that refer to other tables or to subgraphs are written anew.
  void addOptions(Operator& op, const lite::OperatorEntry& entry, Subgraph& subgraph) {
    const tflite::Operator& table = *entry.table;
    const auto setCallees = [&](std::initializer_list<const char*> roles) {
      for (size_t i = 0; i < roles.size(); ++i)
        op.options.set(roles.begin()[i], placeOf(entry.callees[i]));
    };
    if (entry.isAmong({BUCKETIZE, CUSTOM, STABLEHLO_COMPOSITE}) ||
        table.builtin_options_as_RandomOptions())
      reject(cannotKeepIntegers(op.loc, entry.name() + " cannot be written"));
    if (op.code == WHILE) return setCallees({"cond", "body"});
    if (op.code == IF) return setCallees({"then", "else"});
    if (op.code == CALL_ONCE) return setCallees({"init"});
    if (const auto* options = table.builtin_options_as_SqueezeOptions())
      return op.options.set("axes", lite::intsOf(options->squeeze_dims()));
    if (const auto* options = table.builtin_options_as_VarHandleOptions())
      return op.options.set("shared_name", fmt::format("{}/{}", lite::textOf(options->container()),
                                                       lite::textOf(options->shared_name())));
    if (const auto* options = table.builtin_options_as_ReshapeOptions()) {
      const auto isVector = [&](Id id) {
        return id >= 0 && subgraph.tensors[id].type.shape.rank() == 1;
      };
      if (op.inputs.empty() || (op.inputs.size() > 1 && isVector(op.inputs[1]))) return;
      const Ints sizes = lite::intsOf(options->new_shape());
      const Tensor shape = Tensor::fromInts(DType::I32, {std::ssize(sizes)}, sizes);
      op.inputs = {op.inputs[0], subgraph.add({Type::of(shape), op.loc + ";shape", shape})};
      return;
    }
    // The tables that our schema lacks have no fields.
    const tflite::BuiltinOptions type = table.builtin_options_type();
    const bool isKnown = table.builtin_options() && type != tflite::BuiltinOptions::NONE &&
                         std::ranges::count(tflite::EnumValuesBuiltinOptions(), type) > 0;
    op.options.set("table", std::string());
    op.options.set("table_type", static_cast<int>(type));
    if (isKnown) copyTable(table.builtin_options(), model_.file.view, op.options);
  }

  const lite::Model& model_;
  const tflite::Model& root_;
  /// The source's subgraphs, by their places in the result.
  std::vector<int> order_;
  Program program_;
};

}  // namespace

Program importProgram(const lite::Model& model, const std::vector<int>& entries) {
  return Importer(model, entries).run();
}

}  // namespace cellfuse::tflite_writer::integer
