// A worker for tests to kill or freeze:  victim ADDRESS RANK WORLD_SIZE MODE
//
// It joins "job", makes the key "w", pushes it twice and prints "ready". Then, by MODE:
//   stall  it waits
//   push   it pushes on
//   flood  it waits, with many answers still to come
//   fork   it waits, and has a forked child that outlives it
//
// Or, as one of three workers of the elastic "job":  victim ADDRESS SIGNAL
//
// It raises the signal inside step 4. If it gets further, it checks that it has come back.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "client/client.h"
#include "tests/end_to_end/training.h"
#include "tests/end_to_end/victim.h"

namespace gradkv {
namespace {

constexpr unsigned kLifeSeconds = 120;

// The child misuses its copy of the client in every way, stops to say that it has, and lingers.
void ForkChild(std::unique_ptr<Client>& kv, const ConnectOptions& options) {
  Tensor shared = kv->Empty({kVictimElements}).value();
  const Future<> pending = kv->Barrier({.name = "nobody else comes"});
  const pid_t child = fork();
  if (child == 0) {
    alarm(kLifeSeconds);
    CHECK(absl::IsFailedPrecondition(kv->Push("w", shared).Wait()));
    CHECK(absl::IsFailedPrecondition(pending.Wait()));
    CHECK(absl::IsFailedPrecondition(kv->Keys().status()));
    CHECK(absl::IsFailedPrecondition(Client::Connect(options).status()));
    CHECK(absl::IsFailedPrecondition(kv->Close()));
    shared = Tensor();
    kv = nullptr;
    raise(SIGSTOP);
    pause();
  }
  int status = 0;
  CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
  kill(child, SIGCONT);
  CHECK_OK(kv->Pull("w", shared).Wait());
}

void TrainUntil(const std::string& address, int signal) {
  const auto kv = Client::Connect({.address = address, .job = "job", .elastic = true}).value();
  const Trained trained = Train(*kv, {.company = 3, .before_commit = [signal](const Step& step) {
                                        if (step.number == 4) raise(signal);
                                      }});
  CHECK(trained.failed == std::vector<int64_t>{4});
  for (const int32_t count : trained.counts) CHECK_EQ(count, 1);
  CHECK_OK(kv->Close());
}

void Work(const std::vector<std::string>& words) {
  alarm(kLifeSeconds);
  if (words.size() == 2) return TrainUntil(words[0], std::stoi(words[1]));
  CHECK_EQ(words.size(), size_t{4});
  const ConnectOptions options{.address = words[0],
                               .job = "job",
                               .rank = std::stoi(words[1]),
                               .world_size = std::stoi(words[2])};
  std::unique_ptr<Client> kv = Client::Connect(options).value();
  const std::vector<float> ones(kVictimElements, 1);
  CHECK_OK(kv->Init("w", ones, kVictimRule));
  if (words[3] == "fork") ForkChild(kv, options);
  for (int round = 1; round <= 2; ++round) CHECK_OK(kv->Push("w", ones).Wait());
  SmallKeys small;
  if (words[3] == "flood") {
    CHECK_OK(small.Init(*kv));
    small.PushPull(*kv);
    CHECK_OK(kv->Keys());  // The daemon has all the pushes.
  }
  std::cout << "ready\n" << std::flush;
  while (words[3] == "push") CHECK_OK(kv->Push("w", ones).Wait());
  pause();
}

}  // namespace
}  // namespace gradkv

int main(int argc, char** argv) { gradkv::Work({argv + 1, argv + argc}); }
