#pragma once

#include <cstdint>
#include <string>

namespace cellfuse::cntk {

// In the order of their codes in a file.
// clang-format off
#define CF_CNTK_PRIMITIVES(X)                                                                      \
  X(Negate) X(Sigmoid) X(Tanh) X(ReLU) X(Exp) X(Log) X(Sqrt) X(Floor) X(Abs) X(Reciprocal)         \
  X(Softmax) X(Hardmax) X(TransposeAxes) X(Where) X(Slice) X(Dropout) X(Reshape) X(Pooling)        \
  X(SumAll) X(Plus) X(Minus) X(ElementTimes) X(Equal) X(NotEqual) X(Less) X(LessEqual) X(Greater)  \
  X(GreaterEqual) X(PackedIndex) X(GatherPacked) X(ScatterPacked) X(Times) X(TransposeTimes)       \
  X(Convolution) X(SquaredError) X(CrossEntropyWithSoftmax) X(ClassificationError) X(PastValue)    \
  X(FutureValue) X(ReduceElements) X(BatchNormalization) X(Clip) X(Select) X(Splice) X(Combine)    \
  X(RandomSample) X(RandomSampleInclusionFrequency) X(ROIPooling) X(Logistic) X(OptimizedRNNStack) \
  X(ReconcileDynamicAxis) X(LogSoftmax) X(LogPlus) X(CosDistance) X(Sin) X(Cos) X(Pass) X(Block)   \
  X(Unpooling) X(LambdaRank) X(NDCG) X(EditDistanceError) X(NoOp) X(LabelsToGraph) X(StopGradient) \
  X(ELU) X(ForwardBackward) X(CosDistanceWithNegativeSamples) X(OneHot) X(Pow) X(ToSequence)       \
  X(ToSequenceLike) X(UnpackSequence) X(Assign) X(Gather) X(StableSigmoid) X(RandomDistribution)   \
  X(Sinh) X(Cosh) X(UnpackBatch) X(ToBatch) X(Asin) X(Acos) X(Pad) X(Crop) X(Atanh) X(Asinh)       \
  X(TopK) X(Squeeze) X(ConstantOp) X(LatticeSequenceWithSoftmax) X(Cast) X(EyeLikeOp)              \
  X(CustomProxyOp) X(StraightThrough) X(Tan) X(Atan) X(ConvolutionSequenceShape)
// clang-format on

enum class Primitive : uint8_t {
#define CF_ENUMERATOR(name) name,
  CF_CNTK_PRIMITIVES(CF_ENUMERATOR)
#undef CF_ENUMERATOR
  /// A user's own function, or a code that CNTK 2.7 does not have.
  Other,
};

inline std::string nameOf(Primitive primitive) {
#define CF_NAME(name) #name,
  static constexpr const char* kNames[] = {CF_CNTK_PRIMITIVES(CF_NAME) "Other"};
#undef CF_NAME
  return kNames[static_cast<size_t>(primitive)];
}

}  // namespace cellfuse::cntk
