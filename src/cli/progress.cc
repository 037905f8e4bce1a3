#include "cli/progress.h"

#include <fmt/core.h>

#include <chrono>
#include <iostream>

namespace cellfuse::cli {

Progress::Progress() : thread_([this](const std::stop_token& stop) { show(stop); }) {}

void Progress::reach(std::string_view stage, int64_t nodes) {
  const std::scoped_lock lock(mutex_);
  status_ = fmt::format("{}, {} nodes", stage, nodes);
}

void Progress::show(const std::stop_token& stop) {
  constexpr const char* kEraseLine = "\r\x1b[K";
  std::unique_lock lock(mutex_);
  int seconds = 0;
  while (
      !wake_.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); }))
    std::cerr << fmt::format("{}converting for {} s: {}", kEraseLine, ++seconds, status_);
  if (seconds > 0) std::cerr << kEraseLine;
}

}  // namespace cellfuse::cli
