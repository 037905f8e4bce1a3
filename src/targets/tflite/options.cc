#include "targets/tflite/program.h"

#include "formats/tflite/types.h"

namespace cellfuse::tflite_writer {
namespace {

constexpr bool kTimeMajor = true;  // As the IR's cells are.

template <class Table>
WrittenOptions of(flatbuffers::Offset<Table> table) {
  return {tflite::BuiltinOptionsTraits<Table>::enum_value, table.Union()};
}

// Of an operator that is kept from a source. The bytes are a vtable, and then its table.
WrittenOptions copied(flatbuffers::FlatBufferBuilder& file, const Attributes& options) {
  const std::string bytes = options.getString("table");
  if (bytes.empty()) return {};
  file.Align(sizeof(flatbuffers::soffset_t));
  file.PushBytes(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  return {static_cast<tflite::BuiltinOptions>(options.getInt("table_type")),
          static_cast<flatbuffers::uoffset_t>(file.GetSize() - options.getInt("table_start"))};
}

}  // namespace

WrittenOptions writeOptions(flatbuffers::FlatBufferBuilder& file, const Operator& op,
                            const Subgraph& subgraph) {
  if (op.options.has("table")) return copied(file, op.options);
  using namespace tflite;
  using enum BuiltinOperator;
  const auto number = [&](std::string_view name) {
    return static_cast<int32_t>(op.options.getInt(name));
  };
  const auto flag = [&](std::string_view name) { return number(name) != 0; };
  const auto real = [&](std::string_view name) { return op.options.getFloat(name); };
  // Lists of a window's sizes are outermost first; `back` is 1 for the width.
  const auto along = [&](std::string_view name, size_t back) {
    const Ints list = op.options.getInts(name);
    return static_cast<int32_t>(list.at(list.size() - back));
  };
  const auto typeOf = [&](Id id) { return *tensorTypeOf(subgraph.tensors[id].type.dtype); };
  const Padding padding = flag("same") ? Padding::SAME : Padding::VALID;
  const FusedActivation activation = op.activation;
  const bool isAsymmetric = flag("asymmetric_quantize_inputs");
  const auto outputCount = static_cast<int32_t>(op.outputs.size());

  // clang-format off
  switch (op.code) {
    case ADD: return of(CreateAddOptions(file, activation, !flag("any_scales")));
    case SUB: return of(CreateSubOptions(file, activation, !flag("any_scales")));
    case MUL: return of(CreateMulOptions(file, activation));
    case DIV: return of(CreateDivOptions(file, activation));
    case ARG_MAX: return of(CreateArgMaxOptions(file, typeOf(op.outputs[0])));
    case ARG_MIN: return of(CreateArgMinOptions(file, typeOf(op.outputs[0])));
    case BATCH_MATMUL: return of(CreateBatchMatMulOptions(file));
    case CALL_ONCE: return of(CreateCallOnceOptions(file, number("init")));
    case CAST: return of(CreateCastOptions(file, typeOf(op.inputs[0]), typeOf(op.outputs[0])));
    case CONCATENATION: return of(CreateConcatenationOptions(file, number("axis")));
    case CUMSUM: return of(CreateCumsumOptions(file, flag("exclusive"), flag("reverse")));
    case DEPTH_TO_SPACE: return of(CreateDepthToSpaceOptions(file, number("blocksize")));
    case SPACE_TO_DEPTH: return of(CreateSpaceToDepthOptions(file, number("blocksize")));
    case GATHER: return of(CreateGatherOptions(file, number("axis")));
    case GELU: return of(CreateGeluOptions(file, flag("approximate")));
    case IF: return of(CreateIfOptions(file, number("then"), number("else")));
    case WHILE: return of(CreateWhileOptions(file, number("cond"), number("body")));
    case LEAKY_RELU: return of(CreateLeakyReluOptions(file, real("alpha")));
    case MIRROR_PAD: return of(CreateMirrorPadOptions(file, MirrorPadMode::REFLECT));
    case SHAPE: return of(CreateShapeOptions(file, typeOf(op.outputs[0])));
    case UNIQUE: return of(CreateUniqueOptions(file));
    case SOFTMAX: return of(CreateSoftmaxOptions(file, 1));
    case SPLIT: return of(CreateSplitOptions(file, outputCount));
    case SPLIT_V: return of(CreateSplitVOptions(file, outputCount));
    case RANDOM_STANDARD_NORMAL: case RANDOM_UNIFORM: return of(CreateRandomOptions(file));
    case MEAN: case REDUCE_MAX: case REDUCE_MIN: case REDUCE_PROD: case SUM:
      return of(CreateReducerOptions(file, flag("keep_dims")));
    // clang-format on
    case SQUEEZE: {
      const Ints axes = op.options.getInts("axes");
      const std::vector<int32_t> narrow(axes.begin(), axes.end());
      return of(CreateSqueezeOptionsDirect(file, &narrow));
    }
    case STRIDED_SLICE:
      return of(CreateStridedSliceOptions(file, number("begin_mask"), number("end_mask"), 0, 0,
                                          number("shrink_axis_mask")));
    case REVERSE_SEQUENCE:
      return of(CreateReverseSequenceOptions(file, number("seq_dim"), number("batch_dim")));
    case FULLY_CONNECTED:
      return of(
          CreateFullyConnectedOptions(file, activation, {}, flag("keep_num_dims"), isAsymmetric));
    case CONV_2D:
      return of(CreateConv2DOptions(file, padding, along("strides", 1), along("strides", 2),
                                    activation, along("dilations", 1), along("dilations", 2)));
    case DEPTHWISE_CONV_2D:
      return of(CreateDepthwiseConv2DOptions(
          file, padding, along("strides", 1), along("strides", 2), number("depth_multiplier"),
          activation, along("dilations", 1), along("dilations", 2)));
    case CONV_3D:
      return of(CreateConv3DOptions(file, padding, along("strides", 3), along("strides", 1),
                                    along("strides", 2), activation, along("dilations", 3),
                                    along("dilations", 1), along("dilations", 2)));
    case TRANSPOSE_CONV:
      return of(
          CreateTransposeConvOptions(file, padding, along("strides", 1), along("strides", 2)));
    case AVERAGE_POOL_2D:
    case MAX_POOL_2D:
      return of(CreatePool2DOptions(file, padding, along("strides", 1), along("strides", 2),
                                    along("kernel_shape", 1), along("kernel_shape", 2),
                                    activation));
    case RESIZE_BILINEAR:
      return of(CreateResizeBilinearOptions(file, flag("align_corners"), flag("half_pixel")));
    case RESIZE_NEAREST_NEIGHBOR:
      return of(
          CreateResizeNearestNeighborOptions(file, flag("align_corners"), flag("half_pixel")));
    case LOCAL_RESPONSE_NORMALIZATION:
      return of(CreateLocalResponseNormalizationOptions(file, number("radius"), real("bias"),
                                                        real("alpha"), real("beta")));
    case VAR_HANDLE:
      return of(
          CreateVarHandleOptionsDirect(file, "", op.options.getString("shared_name").c_str()));
    case RNN:
      return of(CreateRNNOptions(file, activation));
    case UNIDIRECTIONAL_SEQUENCE_LSTM:
      return of(CreateUnidirectionalSequenceLSTMOptions(
          file, activation, real("cell_clip"), real("proj_clip"), kTimeMajor, isAsymmetric));
    case BIDIRECTIONAL_SEQUENCE_LSTM:
      return of(CreateBidirectionalSequenceLSTMOptions(
          file, activation, real("cell_clip"), real("proj_clip"), false, kTimeMajor, isAsymmetric));
    case UNIDIRECTIONAL_SEQUENCE_RNN:
      return of(CreateSequenceRNNOptions(file, kTimeMajor, activation, isAsymmetric));
    case BIDIRECTIONAL_SEQUENCE_RNN:
      return of(
          CreateBidirectionalSequenceRNNOptions(file, kTimeMajor, activation, false, isAsymmetric));
    default:
      return {};
  }
}

}  // namespace cellfuse::tflite_writer
