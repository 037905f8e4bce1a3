#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "files/mapped_file.h"
#include "ir/tensor.h"

namespace cellfuse::keras {

/// An HDF5 file in memory. Nothing in it can make us open another file.
class Hdf5File {
 public:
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
  friend void withHdf5(const SharedBytes&, const std::function<void(const Hdf5File&)>&);
  explicit Hdf5File(SharedBytes bytes);

  SharedBytes bytes_;
  int64_t file_ = -1;
  std::set<std::string> paths_;
};

/// Calls `read` with the file. It is called twice, first in a process whose effects are lost.
void withHdf5(const SharedBytes& bytes, const std::function<void(const Hdf5File&)>& read);

}  // namespace cellfuse::keras
