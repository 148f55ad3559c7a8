#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <functional>
#include <thread>

#include "tests/server/checkpoint/data_dir.h"

namespace gradkv {
namespace {

using enum absl::StatusCode;

constexpr int kNotAllowed = 77;

pid_t Fork(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child != 0) return child;
  body();
  std::fflush(nullptr);
  _exit(::testing::Test::HasFailure() ? 1 : 0);
}

// The exit code, or minus the signal that ended or stopped it.
int Await(pid_t child) {
  int status = 0;
  waitpid(child, &status, WUNTRACED);
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  return WIFSTOPPED(status) ? -WSTOPSIG(status) : -WTERMSIG(status);
}

bool MountSmallDisk(const fs::path& folder) {
  const std::string user = absl::StrCat("0 ", getuid(), " 1");
  const std::string group = absl::StrCat("0 ", getgid(), " 1");
  if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return false;
  WriteFile("/proc/self/setgroups", "deny");
  WriteFile("/proc/self/uid_map", user);
  WriteFile("/proc/self/gid_map", group);
  return mount("tmpfs", folder.c_str(), "tmpfs", 0, "size=256k") == 0;
}

using InterruptionsTest = DataDirTest;

TEST_F(InterruptionsTest, AKilledSaveLeavesThePreviousCheckpointAndIsClearedByTheNext) {
  ASSERT_THAT(Save("run", 1), Succeeds());
  const pid_t child = Fork([&] {
    const auto writer = CheckpointWriter::Begin(data_, "run").value();
    ASSERT_THAT(writer->Add(EntryOf("w"), ValueOf(2, 16 << 20)), Succeeds());
    raise(SIGSTOP);
  });
  ASSERT_EQ(Await(child), -SIGSTOP);
  EXPECT_THAT(Save("run", 3), Fails(kFailedPrecondition, "another save"));
  ExpectVersion(1);
  kill(child, SIGKILL);
  ASSERT_EQ(Await(child), -SIGKILL);
  ExpectVersion(1);
  EXPECT_EQ(std::distance(fs::recursive_directory_iterator(run_), {}), 6);

  // The space is free before the next save needs it.
  EXPECT_THAT(CheckpointWriter::Begin(data_, "run"), Succeeds());
  ExpectNoLeftovers();
  ExpectVersion(1);
}

TEST_F(InterruptionsTest, AKillAtAnyMomentLosesNoCommittedSave) {
  for (int round = 0; round < 60; ++round) {
    std::array<int, 2> ends;
    ASSERT_EQ(pipe(ends.data()), 0);
    const FileDescriptor reports(ends[0]);
    const pid_t child = Fork([&] {
      for (int version = 1; version <= 1000; ++version) {
        ASSERT_THAT(Save("run", version, 50'000), Succeeds());
        ASSERT_EQ(write(ends[1], &version, sizeof(version)), sizeof(version));
      }
    });
    close(ends[1]);
    int committed = 0;
    ASSERT_GT(read(reports.get(), &committed, sizeof(committed)), 0);
    usleep(round * 100);  // Any delay must do.
    kill(child, SIGKILL);
    ASSERT_NE(Await(child), 1);
    while (read(reports.get(), &committed, sizeof(committed)) > 0) continue;
    const absl::StatusOr<int> version = Load("run");
    ASSERT_THAT(version, Succeeds());
    EXPECT_THAT(*version, ::testing::AnyOf(committed, committed + 1));
  }
  ASSERT_THAT(Save("run", 0), Succeeds());
  ExpectNoLeftovers();
}

TEST_F(InterruptionsTest, AFullDiskFailsTheSaveAlone) {
  const int outcome = Await(Fork([&] {
    if (!MountSmallDisk(data_)) _exit(kNotAllowed);
    ASSERT_THAT(Save("run", 1), Succeeds());

    // The first of these sizes leaves no room for the tensor, and a later one none for the
    // manifest.
    int64_t elements = 64 << 10;
    for (absl::Status status; !(status = Save("run", 2, elements)).ok(); elements -= 256) {
      ASSERT_THAT(status, Fails(kResourceExhausted, "No space left"));
      ExpectVersion(1);
      ExpectNoLeftovers();
    }
    EXPECT_LT(elements, 64 << 10);
    ExpectVersion(2);
  }));
  if (outcome == kNotAllowed) GTEST_SKIP() << "this user may not mount a tmpfs in a namespace";
  EXPECT_EQ(outcome, 0);
}

TEST_F(InterruptionsTest, ALimitOnFileSizesFailsTheSaveAlone) {
  ASSERT_THAT(Save("run", 1), Succeeds());
  const pid_t child = Fork([&] {
    const rlimit limit = {1 << 20, 1 << 20};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    EXPECT_THAT(Save("run", 2, 1 << 20), Fails(kResourceExhausted, "too large"));
  });
  EXPECT_EQ(Await(child), 0);
  ExpectVersion(1);
  ExpectNoLeftovers();
}

TEST_F(InterruptionsTest, AReaderKeepsItsCheckpointWhileSavesReplaceIt) {
  ASSERT_THAT(Save("run", 1), Succeeds());
  auto reader = CheckpointReader::Open(data_, "run").value();
  ASSERT_THAT(Save("run", 2), Succeeds());
  ASSERT_THAT(Save("run", 3), Succeeds());
  EXPECT_EQ(VersionOf(*reader), absl::StatusOr<int>(1));
  ExpectVersion(3);
  reader.reset();
  ASSERT_THAT(Save("run", 4), Succeeds());
  ExpectNoLeftovers();
}

TEST_F(InterruptionsTest, EveryLoadSucceedsWhileSavesRace) {
  ASSERT_THAT(Save("run", 0), Succeeds());
  std::atomic<int> saving = 2;
  const auto save = [&](int first) {
    for (int version = first; version < first + 100; ++version) {
      EXPECT_THAT(Save("run", version),
                  ::testing::AnyOf(Succeeds(), Fails(kFailedPrecondition, "another save")));
    }
    --saving;
  };
  const std::jthread first(save, 1);
  const std::jthread second(save, 101);
  do {
    ASSERT_THAT(Load("run"), Succeeds());
  } while (saving > 0);
}

}  // namespace
}  // namespace gradkv
