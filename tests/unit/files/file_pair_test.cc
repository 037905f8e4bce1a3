#include "files/file_pair.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>

namespace {

enum class Mishap : uint8_t { Kill, FullDisk };

/// Befalls one of the calls that change a folder, counted from 1.
struct {
  Mishap mishap = Mishap::Kill;
  int callsUntil = 0;
  bool hasHardLinks = true;
} fault;

bool failsNow() {
  if (--fault.callsUntil != 0) return false;
  if (fault.mishap == Mishap::Kill) raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

}  // namespace

// These take the place of the C library's functions.

extern "C" int rename(const char* from, const char* to) noexcept {
  return failsNow() ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

extern "C" int linkat(int fromFolder, const char* from, int toFolder, const char* to,
                      int flags) noexcept {
  if (failsNow()) return -1;
  if (fault.hasHardLinks) return syscall(SYS_linkat, fromFolder, from, toFolder, to, flags);
  errno = EPERM;
  return -1;
}

// A file system without hard links has no files without a name either.
extern "C" int access(const char* path, int mode) noexcept {
  return fault.hasHardLinks ? faccessat(AT_FDCWD, path, mode, 0) : -1;
}

namespace cellfuse {
namespace {

namespace fs = std::filesystem;

class FilePairTest : public testing::TestWithParam<std::tuple<Mishap, bool>> {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { fs::remove_all(folder_); }

  /// The model holds its version and its data's name, and the data holds the version.
  Status write(const std::string& version) const {
    return writeFilePair({folder_ + "/model", folder_ + "/model.data",
                          [&](const std::string& name) { return version + ' ' + name; },
                          [&](AtomicFile& file) { return file.append(version); }});
  }

  /// Empty if there is no model.
  std::string versionOnDisk() const {
    std::string version, dataName, dataVersion;
    if (std::ifstream(folder_ + "/model") >> version >> dataName)
      std::ifstream(folder_ + '/' + dataName) >> dataVersion;
    EXPECT_EQ(dataVersion, version);
    return version;
  }

  std::set<std::string> names() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder_)) names.insert(entry.path().filename());
    return names;
  }

  /// Writes the new version in a child process, with the mishap at each call in turn.
  void expectWholeAtEveryStep(const std::string& earlier) {
    constexpr int kWritten = 0, kFailed = 1, kUndisturbed = 2;
    for (int call = 1;; ++call) {
      SCOPED_TRACE(call);
      for (const std::string& name : names()) fs::remove(folder_ + '/' + name);
      ASSERT_TRUE(earlier.empty() || write(earlier));
      const std::set<std::string> before = names();
      const pid_t child = fork();
      if (child == 0) {
        fault = {std::get<Mishap>(GetParam()), call, std::get<bool>(GetParam())};
        const bool isWritten = static_cast<bool>(write("new"));
        _exit(!isWritten ? kFailed : fault.callsUntil > 0 ? kUndisturbed : kWritten);
      }
      int status = 0;
      ASSERT_EQ(waitpid(child, &status, 0), child);
      const std::string version = versionOnDisk();
      EXPECT_TRUE(version == "new" || version == earlier);
      if (WIFSIGNALED(status)) continue;
      if (WEXITSTATUS(status) == kFailed) {
        EXPECT_TRUE(version == "new" || names() == before);
        continue;
      }
      EXPECT_EQ(version, "new");
      EXPECT_EQ(names(), (std::set<std::string>{"model", "model.data"}));
      if (WEXITSTATUS(status) != kUndisturbed) continue;
      EXPECT_GT(call, 2);
      return;
    }
  }

 private:
  std::string folder_ = fs::temp_directory_path() / "cellfuse-XXXXXX";
};

TEST_P(FilePairTest, ReplacesAnEarlierPair) { expectWholeAtEveryStep("old"); }
TEST_P(FilePairTest, CreatesAPair) { expectWholeAtEveryStep(""); }

INSTANTIATE_TEST_SUITE_P(Mishaps, FilePairTest,
                         testing::Combine(testing::Values(Mishap::Kill, Mishap::FullDisk),
                                          testing::Bool()));

}  // namespace
}  // namespace cellfuse
