#pragma once

#include <cstddef>
#include <functional>

namespace cellfuse::keras {

/// Runs `work` in a child process, and tells whether it ended without crashing or spinning. The
/// HDF5 library does both on some damaged files. True if no process can be started.
/// The host may have other threads, signal handlers of its own, and SIGCHLD ignored.
bool survivesRehearsal(const std::function<void()>& work, size_t cpuSeconds);

}  // namespace cellfuse::keras
