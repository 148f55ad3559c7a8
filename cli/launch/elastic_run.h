#ifndef GRADKV_CLI_LAUNCH_ELASTIC_RUN_H_
#define GRADKV_CLI_LAUNCH_ELASTIC_RUN_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cli/launch/supervisor.h"

namespace gradkv::cli {

// The middle of an elastic launch: it starts the processes that fail again, one by one.
class ElasticRun final : private Supervisor::Deputy {
 public:
  struct Options {
    int max_restarts = 0;                // Of each process.
    std::vector<std::string> addresses;  // Of the launch's daemons.
    bool coordinates = false;            // The first of them is the coordinator.
    bool drains = false;                 // There are other hosts to hand over to.
  };

  // Takes over the supervisor's running children.
  ElasticRun(Supervisor& supervisor, Options options);

  // Returns when no worker is left, or once it has passed on a signal to stop. The result is the
  // exit code of the first failure that was not made good, or else 0.
  int Run();

 private:
  enum class State {
    kRunning,
    kResting,  // Until its next start.
    kOver,
  };

  struct Failure {
    int exit_code = 0;
    absl::Time time;
    bool final = false;  // It counts even if the job goes on.
  };

  struct Member {
    Child child;
    State state = State::kRunning;
    int restarts = 0;
    absl::Time start;  // Its latest or, while it rests, its next.
    pid_t failed_pid = 0;
    std::optional<Failure> failure;  // Until another run has ended.
  };

  void OnExit(const Child& child, pid_t pid, int status) override;
  void OnStopSignal(int signal) override;

  void OnFinished(const Member& worker);
  void Rest(Member& member, const std::string& news);
  void GiveUp(Member& member, const std::string& news);
  void Restart(Member& member);
  void Count();
  void Drain();

  int CountWorkers(State state) const;
  int Verdict() const;

  Supervisor& supervisor_;
  const Options options_;
  std::map<std::string, Member> members_;  // By name.
  std::string finished_;                   // The first worker that exited with 0.
  std::vector<int> stop_signals_;

  absl::Time counted_ = absl::InfinitePast();
  absl::Time all_joined_ = absl::InfinitePast();  // When every running worker was last in a job.
  absl::Time went_on_ = absl::InfinitePast();     // A step has been committed since.
  uint64_t most_steps_ = 0;
};

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_ELASTIC_RUN_H_
