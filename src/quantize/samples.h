#pragma once

#include "ir/attributes.h"
#include "ir/type.h"
#include "quantize/arrays.h"

namespace cellfuse::calibration {

/// An input that the samples must feed.
struct Inlet {
  /// Its array has one of these. Messages use the first.
  Strings names;
  Type type;
  /// Of a stream's input, whose samples may have any length.
  std::optional<int> timeAxis;
};

/// The samples of a calibration file, in the types and shapes of a model's inputs.
class Samples {
 public:
  /// Refuses a file that does not fit the inputs, or has a number that they cannot take.
  static Result<Samples> read(const std::string& path, const std::vector<Inlet>& inlets,
                              std::vector<Diagnostic>& warnings);

  /// At least 1.
  int64_t count() const { return columns_.front().count; }
  /// A tensor for each input.
  std::vector<Tensor> at(int64_t index) const;

 private:
  /// The samples of one array.
  struct Block {
    Array array;
    Ints sampleDims;
    /// Of its first sample, among all of its input.
    int64_t first = 0;
  };
  /// The samples of one input.
  struct Column {
    DType dtype = DType::Unknown;
    std::vector<Block> blocks;
    int64_t count = 0;

    Status add(Array array, const Inlet& inlet);
    /// In the array's own type.
    Tensor at(int64_t index) const;
    Status checkNumbers(const std::string& name, std::vector<Diagnostic>& warnings) const;
  };

  std::vector<Column> columns_;
};

}  // namespace cellfuse::calibration
