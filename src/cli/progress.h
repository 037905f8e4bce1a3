#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace cellfuse::cli {

/// A status line on standard error. It appears after a second, and is erased with this object.
class Progress {
 public:
  Progress();

  void reach(std::string_view stage, int64_t nodes);

 private:
  void show(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::string status_ = "reading";
  std::jthread thread_;  // Last, so that it ends before the rest.
};

}  // namespace cellfuse::cli
