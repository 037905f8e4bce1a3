#pragma once

#include <vector>

#include "rewrite/builder.h"

namespace cellfuse::cells {

/// A tensor seen as a matrix. `axes` make its rows: the batch, or the steps and the batch. The
/// other axes, whose sizes are constant, make its columns, in row-major order.
struct Rows {
  /// For an axis of rows that the tensor lacks, because there is only one row.
  static constexpr int64_t kSingle = -1;
  static constexpr int64_t kWidest = 1 << 17;
  /// For an axis of rows that the tensor lacks, because all rows share it.
  static constexpr int64_t kShared = -2;

  Value* value = nullptr;
  Ints axes;

  /// The tensor's sizes with 1 for the rows; nothing if a column size is not constant.
  std::optional<Ints> oneRow() const;
  /// Requires oneRow().
  int64_t width() const;
  bool operator==(const Rows&) const = default;
};

/// The permutation that puts the axes of rows in front of the others.
Ints rowsFirst(const Rows& rows);

/// The ways to see `value` as a batch of rows, the likeliest first.
std::vector<Rows> rowChoices(Value* value);
/// For a value that is no rows as it stands.
Refusal whyNoRows(const Value* value);

/// `x`, which is laid out like `like`, as [rows..., columns].
Value* toMatrix(Builder& b, Value* x, const Rows& like);
/// `matrix`, which is [rows, columns], laid out like `like`.
Value* fromMatrix(Builder& b, Value* matrix, const Rows& like);
/// Some columns of the last axis.
Value* takeColumns(Builder& b, Value* matrix, const Ints& columns);
/// Whether broadcasting against `other` rows leaves `rows` as they are.
bool coversRows(const Dim& rows, const Dim& other);
/// `x`, broadcast along `axis` against the rows that `batchOf` has along `batchAxis`.
Value* withBatch(Builder& b, Value* x, int axis, Value* batchOf, int batchAxis);

}  // namespace cellfuse::cells
