#include "read/keras/files/rehearsal.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

namespace cellfuse::keras {
namespace {

[[noreturn]] void rehearse(const std::function<void()>& work, size_t cpuSeconds) {
  const rlimit noCore{0, 0};
  const rlimit time{cpuSeconds, cpuSeconds};
  setrlimit(RLIMIT_CORE, &noCore);
  setrlimit(RLIMIT_CPU, &time);
  close(STDERR_FILENO);
  try {
    work();
  } catch (...) {
    _exit(1);  // The parent will meet the same, and report it.
  }
  _exit(0);
}

}  // namespace

bool survivesRehearsal(const std::function<void()>& work, size_t cpuSeconds) {
  const pid_t child = fork();
  if (child == 0) rehearse(work, cpuSeconds);
  int status = 0;
  while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return !WIFSIGNALED(status);
}

}  // namespace cellfuse::keras
