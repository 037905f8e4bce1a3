#pragma once

#include <map>
#include <string>

#include "ir/tensor.h"
#include "read/tensorflow/files/sorted_table.h"
#include "support/mapped_file.h"

namespace cellfuse::tf {

/// A checkpoint: PREFIX.index and the shards PREFIX.data-NNNNN-of-NNNNN. A shard is opened only if
/// a tensor in it is read.
class Checkpoint {
 public:
  static Result<Checkpoint> open(const std::string& prefix);

  /// Verifies the tensor's checksum. `slice` is empty for all of it, or else gives the whole shape
  /// and a part of each axis, as RestoreV2 takes them: "4 6 0,2:-".
  Result<Tensor> read(const std::string& key, const std::string& slice);

 private:
  Result<Tensor> readWhole(const std::string& key);
  Result<Tensor> readStored(const std::string& key, const std::string& name);
  Result<SharedBytes> shard(int number);

  std::string prefix_;
  SortedTable index_;
  int shardCount_ = 0;
  std::map<int, SharedBytes> shards_;
  std::map<std::string, Tensor> assembled_;
};

}  // namespace cellfuse::tf
