#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/tensor.h"
#include "support/mapped_file.h"

namespace cellfuse::keras {

bool looksLikeHdf5(std::string_view bytes);

/// An HDF5 file in memory. Nothing in it can make us open another file.
class Hdf5File {
 public:
  explicit Hdf5File(SharedBytes bytes);
  Hdf5File(const Hdf5File&) = delete;
  Hdf5File& operator=(const Hdf5File&) = delete;
  ~Hdf5File();

  /// Of all groups and datasets, without a leading slash.
  const std::set<std::string>& paths() const { return paths_; }

  /// An attribute that holds text or a list of it. `object` is empty for the root.
  std::optional<std::vector<std::string>> texts(const std::string& object,
                                                const std::string& attribute) const;
  /// A view of the file where its layout allows.
  Tensor tensor(const std::string& path) const;

 private:
  SharedBytes bytes_;
  int64_t file_ = -1;
  std::set<std::string> paths_;
};

}  // namespace cellfuse::keras
