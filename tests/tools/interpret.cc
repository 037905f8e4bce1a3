// Runs ONNX models in the interpreter, for tests/python/interpreter. It reads pairs of a model and
// its inputs from standard input, and answers each with an error's text and the outputs.
//
//   number  an int64
//   text    its length, and its bytes
//   value   a dtype, a rank, the sizes and a text with the elements; or kList and values; or kNone
//   values  their count, and each of them

#include <iostream>

#include "ops/interpreter.h"
#include "read/onnx/reader.h"
#include "support/limits.h"

namespace cellfuse {
namespace {

constexpr int64_t kList = -1;
constexpr int64_t kNone = 0;

int64_t readNumber() {
  int64_t number = 0;
  std::cin.read(reinterpret_cast<char*>(&number), sizeof(number));
  CF_ASSERT(std::cin.good());
  return number;
}

SharedBytes readText() {
  std::string text(readNumber(), 0);
  std::cin.read(text.data(), std::ssize(text));
  return SharedBytes::fromString(std::move(text));
}

Tensors readValues() {
  Tensors values(readNumber());
  for (Tensor& value : values) {
    const int64_t dtype = readNumber();
    if (dtype == kList) {
      value = Tensor::ofEntries(readValues());
    } else if (dtype != kNone) {
      Ints dims(readNumber());
      for (int64_t& size : dims) size = readNumber();
      const SharedBytes bytes = readText();
      value = Tensor::view(static_cast<DType>(dtype), dims, bytes.view, bytes.owner);
    }
  }
  return values;
}

void writeNumber(int64_t number) {
  std::cout.write(reinterpret_cast<const char*>(&number), sizeof(number));
}

void writeText(std::string_view text) {
  writeNumber(std::ssize(text));
  std::cout << text;
}

void writeValues(const Tensors& values) {
  writeNumber(std::ssize(values));
  for (const Tensor& value : values) {
    writeNumber(value.isList() ? kList : static_cast<int64_t>(value.dtype()));
    if (value.isList()) {
      writeValues(value.entries());
    } else if (value.dtype() != DType::Unknown) {
      writeNumber(value.rank());
      for (const int64_t size : value.dims()) writeNumber(size);
      writeText(value.bytes());
    }
  }
}

bool fits(const Tensor& tensor, const Type& type) {
  if (!type.isTensor()) return true;
  if (type.dtype != DType::Unknown && type.dtype != tensor.dtype()) return false;
  if (type.shape.hasRank() && type.shape.rank() != tensor.rank()) return false;
  for (int axis = 0; axis < type.shape.rank(); ++axis)
    if (type.shape[axis].isConstant() && !type.shape[axis].is(tensor.dim(axis))) return false;
  return true;
}

Result<Tensors> interpret(const SharedBytes& model, const Tensors& inputs) try {
  const Source source = readOnnx(model, {});
  CF_ASSIGN(Tensors outputs, Interpreter().run(*source.graph, inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Type& inferred = source.graph->body().results()[i]->type();
    if (!fits(outputs[i], inferred))
      return refuse(Reason::CheckFailed, {}, "output {} is {}, but was inferred to be {}", i,
                    Type::of(outputs[i]).str(), inferred.str());
  }
  return outputs;
} catch (const Refused& refused) {
  return refuse(Reason::MalformedModel, {}, "the reader refuses: {}", refused.refusal.message);
} catch (const std::exception& error) {
  return refuse(Reason::CheckFailed, {}, "internal error: {}", error.what());
}

}  // namespace
}  // namespace cellfuse

int main() {
  using namespace cellfuse;
  while (std::cin.peek() != EOF) {
    const SharedBytes model = readText();
    const Result<Tensors> outputs = interpret(model, readValues());
    writeText(outputs ? "" : outputs.error().message);
    writeValues(outputs ? *outputs : Tensors());
  }
}
