#include "read/tflite/model.h"

#include <algorithm>
#include <cmath>

namespace cellfuse::lite {
namespace {

constexpr uint32_t kFormatVersion = 3;
constexpr size_t kMostAxes = 32;

template <class T>
size_t countOf(const flatbuffers::Vector<T>* list) {
  return list ? list->size() : 0;
}

// Converters leave scales on indices too, so wide integers count only as biases.
bool hasScales(const TensorEntry& tensor) {
  const tflite::QuantizationParameters* parameters = tensor.table->quantization();
  const DType dtype = tflite::dtypeOf(tensor.type());
  const bool isNarrow = tensor.type() == TensorType::INT4 || tensor.type() == TensorType::UINT4 ||
                        tensor.type() == TensorType::INT2;
  if (!parameters || (!isInteger(dtype) && !isNarrow)) return false;
  if (parameters->details_type() != tflite::QuantizationDetails::NONE) return true;
  if (bitsOf(dtype) > 16 && tensor.data.empty()) return false;
  return countOf(parameters->scale()) > 1 ||
         (countOf(parameters->scale()) == 1 && tensor.scale() != 0);
}

Indices calleesOf(const OperatorEntry& op) {
  const tflite::Operator& table = *op.table;
  switch (op.code) {
    case BuiltinOperator::WHILE:
      if (const auto* options = table.builtin_options_as_WhileOptions())
        return {options->cond_subgraph_index(), options->body_subgraph_index()};
      break;
    case BuiltinOperator::IF:
      if (const auto* options = table.builtin_options_as_IfOptions())
        return {options->then_subgraph_index(), options->else_subgraph_index()};
      break;
    case BuiltinOperator::CALL_ONCE:
      if (const auto* options = table.builtin_options_as_CallOnceOptions())
        return {options->init_subgraph_index()};
      break;
    case BuiltinOperator::STABLEHLO_COMPOSITE:
      if (const auto* options = table.builtin_options_2_as_StableHLOCompositeOptions())
        return {options->decomposition_subgraph_index()};
      break;
    default:
      return {};
  }
  malformed("{} names no subgraph", op.name());
}

class Loader {
 public:
  explicit Loader(const SharedBytes& file)
      : root_(*tflite::GetModel(file.view.data())), model_{file}, budget_(file.view.size()) {}

  Model load() {
    if (root_.version() != kFormatVersion)
      unsupported("the file has version {} of the format, not {}", root_.version(), kFormatVersion);
    if (countOf(root_.subgraphs()) == 0) malformed("the model has no subgraph");
    for (const tflite::SubGraph* table : *root_.subgraphs()) addSubgraph(*table);
    for (size_t i = 0; i < countOf(root_.signature_defs()); ++i)
      addSignature(*root_.signature_defs()->Get(i));
    return std::move(model_);
  }

 private:
  std::string_view bytesOf(const flatbuffers::Vector<uint8_t>* inside, uint64_t offset,
                           uint64_t size) const {
    const std::string_view file = model_.file.view;
    if (offset <= 1)
      return inside
                 ? std::string_view(reinterpret_cast<const char*>(inside->data()), inside->size())
                 : std::string_view();
    if (offset > file.size() || size > file.size() - offset)
      malformed("the file is cut short: some of its data lie past its end");
    return file.substr(offset, size);
  }

  Indices tensorsIn(const flatbuffers::Vector<int32_t>* list, const Subgraph& graph,
                    int lowest = 0) {
    // Tables may share a list, so a small file could stand for any number of indices.
    if (countOf(list) > budget_)
      reject(Reason::Limit, {}, "the operators have more operands than the file has bytes");
    budget_ -= countOf(list);
    const Indices indices = list ? Indices(list->begin(), list->end()) : Indices();
    for (const int index : indices)
      if (index < lowest || index >= std::ssize(graph.tensors))
        malformed("subgraph {} has no tensor {}", graph.index, index);
    return indices;
  }

  void addTensor(const tflite::Tensor& table, Subgraph& graph) {
    TensorEntry tensor{.table = &table, .index = static_cast<int>(graph.tensors.size())};
    if (std::max(countOf(table.shape()), countOf(table.shape_signature())) > kMostAxes)
      reject(Reason::Limit, tensor.name(), "a tensor has more than {} axes", kMostAxes);
    if (table.buffer() < countOf(root_.buffers())) {
      const tflite::Buffer& buffer = *root_.buffers()->Get(table.buffer());
      tensor.data = bytesOf(buffer.data(), buffer.offset(), buffer.size());
    } else if (table.buffer() != 0) {
      malformedAt(tensor.name(), "the model has no buffer {}", table.buffer());
    }
    tensor.isState = table.is_variable();
    tensor.isQuantized = hasScales(tensor);
    if (tensor.isQuantized && tensor.data.empty() && table.external_buffer() == 0 &&
        (countOf(table.quantization()->scale()) == 0 || !std::isfinite(tensor.scale()) ||
         tensor.scale() < 0))
      malformedAt(tensor.name(), "a quantised tensor has no valid scale");
    model_.statesRanks |= table.has_rank();
    graph.tensors.push_back(tensor);
  }

  void addOperator(const tflite::Operator& table, Subgraph& graph) {
    if (table.opcode_index() >= countOf(root_.operator_codes()))
      malformed("the model has no operator code {}", table.opcode_index());
    const tflite::OperatorCode& code = *root_.operator_codes()->Get(table.opcode_index());
    OperatorEntry op{
        .table = &table,
        .code = std::max(code.builtin_code(), BuiltinOperator{code.deprecated_builtin_code()}),
        .customCode = textOf(code.custom_code())};
    op.customOptions = bytesOf(table.custom_options(), table.large_custom_options_offset(),
                               table.large_custom_options_size());
    op.inputs = tensorsIn(table.inputs(), graph, -1);
    op.outputs = tensorsIn(table.outputs(), graph);
    op.intermediates = tensorsIn(table.intermediates(), graph);
    op.callees = calleesOf(op);
    for (const int callee : op.callees)
      if (callee < 0 || callee >= static_cast<int>(root_.subgraphs()->size()))
        malformedAt(graph.locationOf(op), "the model has no subgraph {}", callee);
    // The basic LSTM kernel overwrites its states, marked as such or not.
    if (op.code == BuiltinOperator::LSTM && op.inputs.size() == 5)
      for (const int state : {op.inputs[1], op.inputs[4]})
        if (state >= 0 && graph.tensors[state].data.empty()) graph.tensors[state].isState = true;
    graph.operators.push_back(std::move(op));
  }

  void addSubgraph(const tflite::SubGraph& table) {
    Subgraph graph{.index = static_cast<int>(model_.subgraphs.size())};
    for (size_t i = 0; i < countOf(table.tensors()); ++i)
      addTensor(*table.tensors()->Get(i), graph);
    for (size_t i = 0; i < countOf(table.operators()); ++i)
      addOperator(*table.operators()->Get(i), graph);
    graph.inputs = tensorsIn(table.inputs(), graph);
    graph.outputs = tensorsIn(table.outputs(), graph);
    model_.subgraphs.push_back(std::move(graph));
  }

  void addSignature(const tflite::SignatureDef& table) {
    if (table.subgraph_index() >= model_.subgraphs.size())
      malformed("a signature names subgraph {}", table.subgraph_index());
    Signature signature{textOf(table.signature_key()), static_cast<int>(table.subgraph_index())};
    for (const auto& [list, entries] : {std::pair(table.inputs(), &signature.inputs),
                                        std::pair(table.outputs(), &signature.outputs)}) {
      for (size_t i = 0; i < countOf(list); ++i) {
        const uint32_t tensor = list->Get(i)->tensor_index();
        if (tensor >= model_.subgraphs[signature.subgraph].tensors.size())
          malformed("a signature names tensor {}, which is missing", tensor);
        entries->push_back({textOf(list->Get(i)->name()), static_cast<int>(tensor)});
      }
    }
    model_.signatures.push_back(std::move(signature));
  }

  const tflite::Model& root_;
  Model model_;
  size_t budget_;
};

}  // namespace

std::string TensorEntry::name() const {
  const std::string_view given = textOf(table->name());
  return given.empty() ? fmt::format("tensor_{}", index) : std::string(given);
}

float TensorEntry::scale(size_t channel) const {
  const auto* scales = table->quantization()->scale();
  return countOf(scales) == 0 ? 0 : scales->Get(channel < scales->size() ? channel : 0);
}

int64_t TensorEntry::zeroPoint(size_t channel) const {
  const auto* points = table->quantization()->zero_point();
  return countOf(points) == 0 ? 0 : points->Get(channel < points->size() ? channel : 0);
}

std::string OperatorEntry::name() const {
  if (code == BuiltinOperator::CUSTOM && !customCode.empty()) return std::string(customCode);
  const std::string known = tflite::EnumNameBuiltinOperator(code);
  return known.empty() ? fmt::format("builtin {}", static_cast<int>(code)) : known;
}

Location Subgraph::locationOf(const OperatorEntry& op) const {
  if (op.outputs.empty()) return op.name();
  // The converter joins the names of all the nodes that it merged.
  const std::string name = tensors[op.outputs[0]].name();
  return name.substr(0, name.find(';', 1));
}

Model loadModel(const SharedBytes& file) {
  constexpr flatbuffers::uoffset_t kDeepestTable = 64;
  // What lies past 2 GB can only be buffers with an offset.
  const size_t size = std::min<size_t>(file.view.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(file.view.data()), size,
                                 kDeepestTable, static_cast<flatbuffers::uoffset_t>(size / 4));
  if (!tflite::VerifyModelBuffer(verifier)) malformed("the TFLite file is damaged or cut short");
  return Loader(file).load();
}

}  // namespace cellfuse::lite
