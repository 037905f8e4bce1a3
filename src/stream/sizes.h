#pragma once

#include <map>
#include <string>

#include "rewrite/builder.h"

namespace cellfuse::stream {

/// The sizes that are the same for every chunk, and where to read each at run time.
class SteadySizes {
 public:
  /// Notes the sizes of `value`, but for that of `timeAxis`.
  void learnFrom(Value* value, int timeAxis = -1);

  bool has(const Dim& size) const;
  /// An i64 vector. Requires has() of each size.
  Value* vectorOf(Builder& b, const Dims& sizes) const;

  /// The type of a port for a state of `owner`, in which only the batch size may be open.
  Result<Type> stateType(const Location& owner, const Type& state) const;

 private:
  struct Source {
    Value* value;
    int axis;
  };
  Value* valueOf(Builder& b, const Dim& size) const;
  bool isOfAnInput(const std::string& symbol) const;

  std::map<std::string, Source> sources_;
};

}  // namespace cellfuse::stream
