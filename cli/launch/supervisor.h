#ifndef GRADKV_CLI_LAUNCH_SUPERVISOR_H_
#define GRADKV_CLI_LAUNCH_SUPERVISOR_H_

#include <sys/types.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cli/launch/merged_output.h"
#include "cli/launch/process.h"

namespace gradkv::cli {

struct Child {
  enum class Role { kWorker, kDaemon, kFirstDaemon };  // The first daemon is stopped last.

  std::string name;  // Such as "rank 3". It prefixes the process's output.
  Role role = Role::kWorker;
  Command command;
  bool prefix_stdout = true;
  bool prefix_stderr = true;
};

// How daemons are stopped when all has gone well.
struct Retirement {
  int signal = SIGUSR1;
  std::function<bool()> must_wait = [] { return false; };
};

// Looks after the daemons and workers of one launch: their output, signals and exits. It lives in
// the body of RunGuarded.
class Supervisor {
 public:
  // While there is one, it decides what follows from these events. Otherwise a child's failure
  // fails the launch, and a signal is passed on.
  class Deputy {
   public:
    virtual ~Deputy() = default;
    virtual void OnExit(const Child& child, pid_t pid, int status) = 0;
    virtual void OnStopSignal(int signal) = 0;
  };

  explicit Supervisor(std::filesystem::path folder);

  void set_deputy(Deputy* deputy) { deputy_ = deputy; }

  absl::Status Start(const Child& child);
  std::vector<Child> Running() const;
  bool has_daemons() const { return !daemons_.empty(); }

  void PassStopSignal(int signal);
  void SignalDaemons(int signal);

  // Sends the worker SIGTERM, and from then on counts it among the orphans.
  void Discard(const std::string& name);

  // Asks `done` after each event.
  void HandleEventsUntil(const std::function<bool()>& done, absl::Time deadline);

  // Handles events until `done`, which it asks every few milliseconds. False if the launch has
  // failed or the deadline has come.
  bool Await(const std::function<bool()>& done, absl::Time deadline);

  void Say(std::string_view message);

  // The first failure gives the launch its exit code.
  void Fail(int exit_code, std::string_view why);
  bool failed() const { return exit_code_ != 0; }

  // Waits for the workers, stops the daemons and cleans up. Returns the launch's exit code.
  int Finish(const Retirement& retirement = {});

 private:
  using Processes = std::map<pid_t, Child>;

  void HandleNextEvent(absl::Time deadline);
  void OnSignal(int signal, pid_t sender);
  void OnExit(pid_t pid, int status);
  void OnOutputLost();

  void Terminate(const Processes& processes, int signal);
  void StopWorkers();
  void StopOrphans();
  void RetireDaemons(const Retirement& retirement);
  int DrainOutput();

  const std::filesystem::path folder_;
  MergedOutput stdout_{STDOUT_FILENO};
  MergedOutput stderr_{STDERR_FILENO};
  int signals_ = -1;   // A signalfd.
  int messages_ = -1;  // A pipe into stderr_, so that a stalled reader cannot stall this class.

  Processes daemons_;  // Those not yet reaped.
  Processes workers_;
  Deputy* deputy_ = nullptr;
  int retiring_signal_ = 0;   // Once the daemons have been asked to stop.
  bool terminating_ = false;  // From here on, an exit is no news.
  bool output_lost_ = false;
  int exit_code_ = 0;
};

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_SUPERVISOR_H_
