#pragma once

#include <string>
#include <vector>

#include "files/mapped_file.h"
#include "ir/tensor.h"

// NumPy's .npy and .npz files.

namespace cellfuse::calibration {

/// It stays as the file has it, in any order of bytes and axes.
struct Array {
  /// Empty for that of an .npy file.
  std::string name;
  /// Bool is U8.
  DType dtype = DType::Unknown;
  Ints dims;
  bool isBigEndian = false;
  bool isFortranOrder = false;
  SharedBytes data;

  /// As many elements as `sizes` hold, from the one at `first` in row-major order.
  Tensor elements(int64_t first, const Ints& sizes) const;
};

/// In the file's order.
Result<std::vector<Array>> readArrays(const std::string& path);

}  // namespace cellfuse::calibration
