#include "read/keras/files/rehearsal.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace cellfuse::keras {
namespace {

TEST(Rehearsal, TellsACrashWhateverTheHostDoesWithSignals) {
  const auto onChild = std::signal(SIGCHLD, SIG_IGN);
  const auto onAbort = std::signal(SIGABRT, [](int) { pause(); });
  EXPECT_FALSE(survivesRehearsal([] { std::abort(); }, 5));
  EXPECT_TRUE(survivesRehearsal([] {}, 5));
  EXPECT_TRUE(survivesRehearsal([] { throw std::runtime_error("refused"); }, 5));
  std::signal(SIGCHLD, onChild);
  std::signal(SIGABRT, onAbort);
}

TEST(Rehearsal, TriesAgainAfterAChildThatWaitsForEver) {
  const std::string mark = testing::TempDir() + "rehearsal-" + std::to_string(getpid());
  const auto stallThenCrash = [&] {
    if (!std::filesystem::create_directory(mark)) std::abort();
    while (true) pause();
  };
  EXPECT_FALSE(survivesRehearsal(stallThenCrash, 5));
  EXPECT_TRUE(std::filesystem::remove(mark));
}

}  // namespace
}  // namespace cellfuse::keras
