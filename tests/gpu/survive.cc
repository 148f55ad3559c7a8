// Workers are killed in the middle of a round, while another job shares their daemon and GPU.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <string>
#include <thread>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "client/client.h"
#include "tests/gpu/checks.h"
#include "tests/gpu/operand.h"
#include "tests/gpu/verdict.h"

namespace gradkv::check {
namespace {

int LaunchRank() {
  const char* const rank = std::getenv("RANK");
  if (rank == nullptr) Fail("this check runs under gradkv launch");
  return std::stoi(rank);
}

// A job and its one tensor.
class Summing {
 public:
  Summing(const ConnectOptions& options, const Workload& workload)
      : kv(Must(Client::Connect(options))),
        x(*kv, kv->rank() % workload.gpus, Operand::Memory::kEmpty, DType::kFloat32,
          workload.bytes / sizeof(float)) {}

  absl::Status Round() {
    x.Write(Contribution(kv->rank(), ++rounds_), absl::Milliseconds(1));
    absl::Status status = kv->AllReduce("x", x.view()).Wait();
    if (status.ok()) x.Expect(SumOverRanks(kv->world_size(), rounds_), "the sum");
    return status;
  }

  const std::unique_ptr<Client> kv;
  Operand x;

 private:
  int rounds_ = 0;
};

ConnectOptions Doomed(int rank) {
  return {.job = absl::StrCat("doomed-", LaunchRank()),
          .rank = rank,
          .world_size = 2,
          .local_rank = rank};
}

void OutliveVictim(const Workload& workload) {
  std::array<std::string, 4> words = {"gpu_checks", "victim", absl::StrCat(workload.bytes >> 20),
                                      absl::StrCat(workload.gpus)};
  std::array<char*, 5> arguments = {words[0].data(), words[1].data(), words[2].data(),
                                    words[3].data(), nullptr};
  pid_t victim = 0;
  if (posix_spawn(&victim, "/proc/self/exe", nullptr, nullptr, arguments.data(), environ) != 0) {
    Fail("cannot start the victim");
  }
  Summing job(Doomed(0), workload);
  absl::Status status;
  while (status.ok()) status = job.Round();
  int ending = 0;
  waitpid(victim, &ending, 0);
  if (!WIFSIGNALED(ending) || WTERMSIG(ending) != SIGKILL) Fail("the victim ended by itself");
  if (!absl::IsUnavailable(status) || !absl::StrContains(status.message(), "rank 1")) {
    Fail(absl::StrCat("the error does not name the lost rank: ", status.ToString()));
  }
  job.kv->Close().IgnoreError();
}

}  // namespace

// An even rank's victim dies before its event is reached, and an odd rank's while the daemon works
// on its memory.
void Victim(const Workload& workload) {
  Summing job(Doomed(1), workload);
  Must(job.Round());
  const bool stalled = LaunchRank() % 2 == 0;
  job.x.Write(Contribution(1, 2), stalled ? absl::InfiniteDuration() : absl::ZeroDuration());
  job.kv->AllReduce("x", job.x.view());
  if (stalled) {
    absl::SleepFor(absl::Milliseconds(200));  // No reply can tell that the daemon is waiting.
  } else {
    Must(job.kv->Keys().status());  // Answered once the call before it has begun.
  }
  std::raise(SIGKILL);
  std::abort();
}

void Survive(const Workload& workload) {
  {
    Summing steady({}, workload);
    std::atomic<bool> outlived = false;
    const std::jthread doomed([&] {
      OutliveVictim(workload);
      outlived = true;
    });
    for (std::array<int32_t, 1> ranks_done = {0}; ranks_done[0] < steady.kv->world_size();) {
      Must(steady.Round());
      ranks_done[0] = outlived ? 1 : 0;
      Must(steady.kv->AllReduce("done", ranks_done).Wait());
    }
    Must(steady.Round());
    Must(steady.kv->Close());
  }
  Summing later({.job = "later"}, workload);
  Must(later.Round());
  Must(later.kv->Close());
  Pass("all results are right");
}

}  // namespace gradkv::check
