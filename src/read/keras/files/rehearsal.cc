#include "read/keras/files/rehearsal.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace cellfuse::keras {
namespace {

/// The child says how it ended in shared memory, since a host that ignores SIGCHLD or waits for any
/// child leaves us no exit status.
enum Ending : sig_atomic_t { kCrashed, kFinished, kStalled };

// Set in the child only, for its signal handler.
volatile sig_atomic_t* childEnding = nullptr;
int64_t leastProgress = 0;
int64_t lastCpuTime = 0;

/// A lock that another of the host's threads held at the fork stays locked in the child for ever.
void exitIfStalled(int /*signal*/) {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  const int64_t cpuTime = time.tv_sec * 1'000'000 + time.tv_nsec / 1000;
  if (cpuTime - lastCpuTime < leastProgress) {
    *childEnding = kStalled;
    _exit(0);
  }
  lastCpuTime = cpuTime;
}

/// The host's handlers would report a crash as its own, hide it, or answer a Ctrl-C twice.
void takeOverSignals(int64_t patience) {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int number : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGALRM}) {
    std::signal(number, number == SIGALRM ? exitIfStalled : SIG_DFL);
    sigdelset(&blocked, number);
  }
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  leastProgress = patience / 100;
  const timeval period{patience / 1'000'000, patience % 1'000'000};
  const itimerval timer{period, period};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

[[noreturn]] void rehearse(const std::function<void()>& work, size_t cpuSeconds) {
  const rlimit noCore{0, 0};
  const rlimit time{cpuSeconds, cpuSeconds};
  setrlimit(RLIMIT_CORE, &noCore);
  setrlimit(RLIMIT_CPU, &time);
  close(STDERR_FILENO);
  try {
    work();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the parent will meet the same, and report it.
  }
  *childEnding = kFinished;
  _exit(0);
}

/// Runs no pthread_atfork handlers: OpenBLAS's stops its workers under a thread that is using them.
pid_t forkQuietly() {
#if defined(__GLIBC__) && __GLIBC_MINOR__ < 34
  return fork();
#else
  return _Fork();
#endif
}

/// `patience` is in microseconds.
Ending endingOf(const std::function<void()>& work, size_t cpuSeconds, int64_t patience) {
  void* shared = mmap(nullptr, sizeof(sig_atomic_t), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return kFinished;
  auto* told = static_cast<volatile sig_atomic_t*>(shared);
  const pid_t child = forkQuietly();
  if (child == 0) {
    childEnding = told;
    takeOverSignals(patience);
    rehearse(work, cpuSeconds);
  }
  while (child > 0 && waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  const Ending ending = child > 0 ? static_cast<Ending>(*told) : kFinished;
  munmap(shared, sizeof(sig_atomic_t));
  return ending;
}

}  // namespace

bool survivesRehearsal(const std::function<void()>& work, size_t cpuSeconds) {
  for (const int64_t patience : {250'000, 1'000'000, 4'000'000})
    if (const Ending ending = endingOf(work, cpuSeconds, patience); ending != kStalled)
      return ending == kFinished;
  return true;
}

}  // namespace cellfuse::keras
