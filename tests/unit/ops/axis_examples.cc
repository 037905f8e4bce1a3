#include "ops/axis_examples.h"

#include <sstream>

namespace cellfuse::testing {
namespace {

class Examples {
 public:
  /// Each of the operators `names` with each of the `forms`.
  void add(const std::string& names, std::initializer_list<std::string> forms, int results = 1) {
    std::istringstream words(names);
    for (std::string name; words >> name;)
      for (const std::string& form : forms) all.push_back({name + form, results});
  }

  std::vector<AxisExample> all;
};

void addElementwise(Examples& e) {
  e.add(
      "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu "
      "HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Reciprocal Relu "
      "Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh "
      "ThresholdedRelu",
      {"(%f32[2,3])"});
  e.add("Add Div Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Pow Sub Sum",
        {"(%f32[2,1,4], %f32[3,1])"});
  e.add("Add", {"(%f32[2,3], %f32[2,3])", "(%f32[], %f32[3,1])", "(%f32[3], %f32[3,3])"});
  e.add("Sum", {"(%f32[2,1,1], %f32[3,1], %f32[4])"});
  e.add("BitwiseAnd BitwiseOr BitwiseXor Equal", {"(%i32[2,1,4], %i32[3,1])"});
  e.add("BitShift", {R"((%u8[2,1,4], %u8[3,1]) {direction = "LEFT"})"});
  e.add("BitwiseNot", {"(%i32[2,3])"});
  e.add("And Or Xor", {"(%bool[2,1,4], %bool[3,1])"});
  e.add("Not", {"(%bool[2,3])"});
  e.add("PRelu", {"(%f32[2,3,4], %f32[3,1])"});
  e.add("Clip", {"(%f32[2,3], f32[] [-1], f32[] [1])", "(%f32[2,3], _, %f32[1])"});
  e.add("Where", {"(%bool[2,1,1], %f32[3,1], %f32[4])"});
  e.add("Cast", {"(%f32[2,3]) {to = 11}"});
  e.add("CastLike", {"(%f32[2,3], %f64[2,3])"});
}

void addReshapes(Examples& e) {
  e.add("Reshape", {
                       "(%f32[2,3,4], i64[2] [0, -1])",
                       "(%f32[2,3,4], i64[2] [-1, 4])",
                       "(%f32[2,3,4], i64[3] [4, 3, 2])",
                       "(%f32[2,3,4], i64[3] [3, 2, 4])",
                       "(%f32[2,3,2], i64[3] [3, 2, 2])",
                       "(%f32[2,6,5], i64[4] [0, 2, 3, -1])",
                       "(%f32[6,4], i64[3] [-1, 3, 4])",
                       "(%f32[2,3], i64[2] [3, 2])",
                       "(%f32[1,1,3], i64[3] [1, 3, 1])",
                       "(%f32[2,1,3], i64[4] [1, 0, -1, 1])",
                       "(%f32[1,6], i64[2] [-1, 1])",
                   });
  e.add("Flatten", {"(%f32[2,3,4])", "(%f32[2,3,4]) {axis = -1}", "(%f32[1,3]) {axis = 0}"});
  e.add("Squeeze",
        {"(%f32[2,1,3,1], i64[1] [1])", "(%f32[1,2,1], i64[2] [-1, 0])", "(%f32[2,1,3])"});
  e.add("Unsqueeze", {"(%f32[2,3], i64[1] [1])", "(%f32[2,1], i64[2] [-1, 0])"});
}

void addLayout(Examples& e) {
  e.add("Transpose", {"(%f32[2,3,4]) {perm = [1, 2, 0]}", "(%f32[2,1,4])"});
  e.add("Slice", {
                     "(%f32[2,7], i64[1] [2], i64[1] [2147483647], i64[1] [1])",
                     "(%f32[2,7], i64[1] [0], i64[1] [2147483647], i64[1] [-1])",
                     "(%f32[2,9], i64[1] [1], i64[1] [-2], i64[1] [1], i64[1] [3])",
                     "(%f32[5,6,2], i32[2] [1, 0], i32[2] [-1, -2])",
                     "(%f32[5,2,6], i64[2] [-3, 1], i64[2] [-1, 4], i64[2] [2, 0])",
                     "(%f32[2,5], i64[1] [0], i64[1] [3], i64[1] [1])",
                     "(%f32[2,5], i64[1] [-1], i64[1] [-2147483647], i64[1] [1], i64[1] [-1])",
                     "(%f32[2,5], i64[1] [3], i64[1] [-9], i64[1] [1], i64[1] [-2])",
                 });
  e.add("cf.Flip", {"(%f32[2,3,4]) {axis = 1}"});
  e.add("Split", {"(%f32[2,5,3]) {axis = 1, num_outputs = 2}", "(%f32[5,3], i64[2] [1, 4])"}, 2);
  e.add("Concat", {"(%f32[2,3,4], %f32[2,1,4]) {axis = -2}", "(%f32[1,3], %f32[1,2]) {axis = 1}"});
  e.add("Expand", {"(%f32[3,1], i64[3] [2, 1, 4])", "(%f32[2,1,4], i64[3] [1, 3, 4])",
                   "(%f32[2,1], i64[1] [3])"});
  e.add("Tile", {"(%f32[2,1,3], i64[3] [1, 4, 2])"});
  e.add("Pad", {
                   "(%f32[2,3,4], i64[6] [0, 2, 0, 0, 1, 1])",
                   "(%f32[2,5], i64[4] [0, 1, 0, -1], %f32[])",
                   "(%f32[2,5,3], i64[2] [-2, 1], _, i64[1] [-2])",
                   R"((%f32[2,5], i64[4] [0, -1, 0, -2]) {mode = "edge"})",
                   R"((%f32[2,5], i64[4] [0, 2, 0, 0]) {mode = "edge"})",
                   R"((%f32[2,5], i64[4] [0, -1, 0, 2]) {mode = "reflect"})",
                   R"((%f32[2,5], i64[4] [0, 1, 0, -1]) {mode = "wrap"})",
               });
  e.add("ReverseSequence",
        {"(%f32[3,4,2], %i64[4])", "(%f32[4,3,2], %i64[4]) {time_axis = 1, batch_axis = 0}"});
}

void addIndexing(Examples& e) {
  e.add("Gather", {"(%f32[3,4], %i64[2,5])", "(%f32[2,3,4], %i64[5]) {axis = 1}",
                   "(%f32[2,3,4], %i64[]) {axis = -2}", "(%f32[2,3,4], %i64[1,5]) {axis = 1}"});
  e.add("GatherElements", {"(%f32[2,3], %i64[2,4]) {axis = 1}"});
  e.add("GatherND", {"(%f32[3,3,4], %i64[5,2])", "(%f32[2,3,4], %i64[2,1]) {batch_dims = 1}"});
  e.add("ScatterElements", {"(%f32[2,3], %i64[2,4], %f32[2,4]) {axis = 1}"});
  e.add("ScatterND", {R"((%f32[3,4], %i64[2,1], %f32[2,4]) {reduction = "add"})"});
  e.add("OneHot", {"(%i64[2,4], i64[] [3], %f32[2])", "(%i64[2,4], i64[] [3], %f32[2]) {axis = 1}",
                   "(%i64[2,4], i64[] [3], %f32[2]) {axis = -3}"});
  e.add("ConstantOfShape", {"(i64[2] [2, 3])"});
}

void addReductions(Examples& e) {
  e.add(
      "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
      "ReduceSum ReduceSumSquare",
      {"(%f32[2,3,4], i64[1] [1])", "(%f32[2,3,4], i64[2] [-1, 0]) {keepdims = 0}"});
  e.add("ReduceSum", {"(%f32[2,3])", "(%f32[2,3]) {noop_with_empty_axes = 1}",
                      "(%f32[2,3], i64[0] [])", "(%f32[2,1,3], i64[1] [1]) {keepdims = 0}"});
  e.add("ArgMax ArgMin", {"(%f32[2,3,4])", "(%f32[2,3,4]) {axis = -2, keepdims = 0}"});
  e.add("TopK", {"(%f32[3,4], i64[1] [2])", "(%f32[3,2,4], i64[1] [3]) {axis = 0}"}, 2);
  e.add("CumSum CumProd",
        {"(%f32[2,3,4], i64[] [1])", "(%f32[2,3], i32[] [-1]) {exclusive = 1, reverse = 1}"});
}

void addNormalizations(Examples& e) {
  e.add("Softmax LogSoftmax Hardmax LpNormalization",
        {"(%f32[2,3,4])", "(%f32[2,3,4]) {axis = 1}"});
  e.add("LayerNormalization RMSNormalization",
        {"(%f32[2,3,4], %f32[4])", "(%f32[2,3,4], %f32[3,4]) {axis = 1}",
         "(%f32[2,3,4], %f32[3,1])"});
  e.add("LayerNormalization", {"(%f32[2,3,4], %f32[4], %f32[4])"}, 3);
  e.add("InstanceNormalization", {"(%f32[2,3,4], %f32[3], %f32[3])"});
  e.add("GroupNormalization", {"(%f32[3,4,5], %f32[4], %f32[4]) {num_groups = 2}"});
  e.add("MeanVarianceNormalization", {"(%f32[2,3,4]) {axes = [0, 2]}"});
  e.add("BatchNormalization", {"(%f32[2,3,4], %f32[3], %f32[3], %f32[3], f32[3] [1, 2, 3])"});
  e.add("BatchNormalization",
        {"(%f32[2,3,4], %f32[3], %f32[3], %f32[3], %f32[3]) {training_mode = 1}"}, 3);
  e.add("LRN", {"(%f32[2,5,3,4]) {size = 3, alpha = 0.5}"});
}

void addProducts(Examples& e) {
  e.add("MatMul", {"(%f32[2,3], %f32[3,4])", "(%f32[3,3], %f32[3,3])", "(%f32[5,2,3], %f32[5,3,4])",
                   "(%f32[5,1,2,3], %f32[6,3,4])", "(%f32[3], %f32[2,3,4])",
                   "(%f32[2,4,3], %f32[3])", "(%f32[2,1], %f32[1,4])"});
  e.add("Gemm", {"(%f32[2,3], %f32[3,4], %f32[4])",
                 "(%f32[3,2], %f32[4,3], %f32[2,1]) {transA = 1, transB = 1}"});
  e.add("Einsum", {
                      R"((%f32[2,3,4], %f32[4,5]) {equation = "tbi,ih->bht"})",
                      R"((%f32[2,1,3], %f32[5,3,4]) {equation = "...i,...ij->j..."})",
                      R"((%f32[2,3], %f32[3,4]) {equation = "zb,ba"})",
                      R"((%f32[2,3], %f32[2,1], %f32[4]) {equation = "ab,ab,c->cab"})",
                      R"((%f32[3,3,2], %f32[3]) {equation = "iij,i->ij"})",
                      R"((%f32[2,3]) {equation = "ab->b"})",
                  });
}

void addWindows(Examples& e) {
  const std::string x = "(%f32[2,4,9]";
  for (const std::string attributes : {
           "strides = [1]",
           "strides = [2], pads = [2, 1]",
           "dilations = [2], pads = [4, 0]",
           "strides = [4]",
           R"(strides = [2], auto_pad = "VALID")",
           R"(auto_pad = "SAME_UPPER")",
           R"(strides = [2], auto_pad = "SAME_UPPER")",
           R"(strides = [3], auto_pad = "SAME_LOWER")",
       }) {
    e.add("Conv", {x + ", %f32[5,4,3], %f32[5]) {" + attributes + "}",
                   x + ", %f32[6,2,2]) {group = 2, " + attributes + "}"});
    e.add("ConvTranspose", {x + ", %f32[4,3,4]) {" + attributes + "}"});
    e.add("AveragePool LpPool MaxPool", {x + ") {kernel_shape = [5], " + attributes + "}"});
  }
  e.add("Conv", {"(%f32[2,3,4], %f32[5,3,1])", "(%f32[2,3,7], %f32[5,3,1]) {strides = [2]}",
                 "(%f32[2,3,5], %f32[3,1,2]) {group = 3}",
                 R"((%f32[2,3,7], %f32[4,3,2]) {dilations = [3], auto_pad = "SAME_LOWER"})",
                 "(%f32[1,2,5,6], %f32[3,2,2,3]) {strides = [1, 2], pads = [1, 0, 0, 2]}"});
  e.add("ConvTranspose",
        {"(%f32[2,4,5], %f32[4,3,3]) {group = 2, strides = [2], output_padding = [1]}",
         "(%f32[2,4,5], %f32[4,3,3]) {strides = [2], output_shape = [10]}",
         "(%f32[2,4,5], %f32[4,3,1], %f32[3])", "(%f32[2,4,5], %f32[4,3,1]) {strides = [3]}",
         "(%f32[1,2,3,4], %f32[2,1,2,3]) {strides = [2, 1], pads = [0, 2, 1, 0]}"});
  e.add("AveragePool LpPool MaxPool",
        {"(%f32[2,3,8]) {kernel_shape = [3], strides = [2], ceil_mode = 1}",
         "(%f32[2,3,4,5]) {kernel_shape = [1, 2]}"});
  e.add("AveragePool",
        {"(%f32[2,3,6]) {kernel_shape = [3], pads = [2, 0], count_include_pad = 1}"});
  e.add("MaxPool", {"(%f32[2,3,6]) {kernel_shape = [2], strides = [2]}"}, 2);
  e.add("GlobalAveragePool GlobalLpPool GlobalMaxPool", {"(%f32[2,3,4,5])"});
}

void addImagesAndSignals(Examples& e) {
  e.add("Resize", {
                      "(%f32[2,3,4], _, f32[3] [1, 1, 2])",
                      R"((%f32[2,3,4], _, f32[2] [1, 1.1]) {axes = [1, -1], mode = "cubic"})",
                      R"((%f32[2,3,4], _, _, i64[1] [7]) {axes = [2], mode = "linear"})",
                      "(%f32[2,3,4], _, _, i64[3] [2, 3, 8])",
                      R"((%f32[2,5], f32[2] [0.3, 0.9], f32[1] [1]) {axes = [1], mode = "linear",
                coordinate_transformation_mode = "tf_crop_and_resize"})",
                  });
  e.add("DepthToSpace", {"(%f32[3,8,2,5]) {blocksize = 2}"});
  e.add("SpaceToDepth", {"(%f32[3,2,4,6]) {blocksize = 2}"});
  e.add("DFT", {"(%f32[3,4,5,1])", "(%f32[3,4,5,2], _, i64[] [1]) {inverse = 1}",
                "(%f32[3,5,1], i64[] [8]) {onesided = 1}"});
  e.add("STFT", {"(%f32[2,11,1], i64[] [3], %f32[4])", "(%f32[2,9,1], i64[] [1], _, i64[] [4])",
                 "(%f32[3,11,2], i64[] [4], _, i64[] [3]) {onesided = 0}"});
}

void addQuantization(Examples& e) {
  e.add("QuantizeLinear", {"(%f32[2,3], f32[] [0.1], i8[] [1])", "(%f32[2,3,4], %f32[3], %i8[3])",
                           "(%f32[2,3], %f32[1], %i8[1])"});
  e.add("DequantizeLinear", {"(%i8[2,3], %f32[])", "(%i8[2,3,4], %f32[2], %i8[2]) {axis = -3}",
                             "(%i8[3,4], %f32[3,2]) {block_size = 2}"});
}

std::string weights(const std::string& w, const std::string& r) {
  return "f32[" + w + "] random 1, f32[" + r + "] random 2";
}

void addCells(Examples& e) {
  const std::string start = "(%f32[3,4,5], %bool[3,4], %f32[4,2], ";
  e.add("cf.Lstm",
        {start + "%f32[4,2], " + weights("8,5", "8,2") +
         R"() {activations = ["Sigmoid", "Tanh", "Tanh"]})"},
        3);
  e.add("cf.Gru",
        {start + "_, " + weights("6,5", "6,2") +
         R"() {activations = ["Sigmoid", "Tanh"], reverse = 1})"},
        2);
  e.add("cf.Rnn",
        {start + "_, " + weights("2,5", "2,2") + R"() {activations = ["Tanh"]})",
         "(%f32[3,4,5], %bool[3,1], %f32[1,2], _, " + weights("2,5", "2,2") +
             R"() {activations = ["Tanh"], form = "loop"})"},
        2);
  e.add("cf.Hold", {"(%f32[3,4,2], %bool[3,4], %f32[4,2])", "(%f32[3,4,2], %bool[3,1])"});
  e.add("cf.LengthMask", {"(%i64[4], i64[] [3])"});
  e.add("LSTM",
        {"(%f32[3,4,5], %f32[1,8,5], %f32[1,8,2], _, %i32[4], %f32[1,4,2], %f32[1,4,2])",
         "(%f32[4,3,5], " + weights("1,8,5", "1,8,2") +
             ", _, %i32[4], %f32[4,1,2], %f32[4,1,2]) {layout = 1, hidden_size = 2}"},
        3);
  e.add("GRU", {"(%f32[3,4,5], " + weights("1,6,5", "1,6,2") + R"() {direction = "reverse"})"}, 2);
  e.add("RNN",
        {"(%f32[3,4,5], " + weights("2,6,5", "2,6,6") +
         R"(, _, _, %f32[2,4,6]) {direction = "bidirectional"})"},
        2);
}

}  // namespace

const std::vector<AxisExample>& axisExamples() {
  static const std::vector<AxisExample> kAll = [] {
    Examples examples;
    for (const auto add :
         {addElementwise, addReshapes, addLayout, addIndexing, addReductions, addNormalizations,
          addProducts, addWindows, addImagesAndSignals, addQuantization, addCells})
      add(examples);
    return examples.all;
  }();
  return kAll;
}

}  // namespace cellfuse::testing
