#ifndef GRADKV_CLI_LAUNCH_SUPERVISOR_H_
#define GRADKV_CLI_LAUNCH_SUPERVISOR_H_

#include <sys/types.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cli/launch/merged_output.h"
#include "cli/launch/process.h"

namespace gradkv::cli {

// Looks after the daemons and workers of one launch: their output, signals and exits. It lives in
// the body of RunGuarded.
class Supervisor {
 public:
  explicit Supervisor(std::filesystem::path folder);

  // The name, such as "rank 3", prefixes the process's output. The first daemon is stopped last.
  absl::Status StartDaemon(const std::string& name, const Command& command);
  absl::Status StartWorker(const std::string& name, const Command& command, bool prefix_stdout);

  // Handles events until `done`, which it asks every few milliseconds. False if the launch has
  // failed or the deadline has come.
  bool Await(const std::function<bool()>& done, absl::Time deadline);

  // The first failure gives the launch its exit code.
  void Fail(int exit_code, std::string_view why);
  bool failed() const { return exit_code_ != 0; }

  // Waits for the workers, stops the daemons and cleans up. Returns the launch's exit code.
  int Finish();

 private:
  using Processes = std::map<pid_t, std::string>;

  absl::StatusOr<pid_t> Start(const std::string& name, const Command& command, bool prefix_stdout);
  void Say(std::string_view message);

  void HandleEventsUntil(const std::function<bool()>& done, absl::Time deadline);
  void HandleNextEvent(absl::Time deadline);
  void OnSignal(int signal, pid_t sender);
  void OnExit(pid_t pid, int status);
  void OnOutputLost();

  void Terminate(const Processes& processes);
  void StopWorkers();
  void StopOrphans();
  void StopDaemons();
  int DrainOutput();

  const std::filesystem::path folder_;
  MergedOutput stdout_{STDOUT_FILENO};
  MergedOutput stderr_{STDERR_FILENO};
  int signals_ = -1;   // A signalfd.
  int messages_ = -1;  // A pipe into stderr_, so that a stalled reader cannot stall this class.

  Processes daemons_;  // Those not yet reaped.
  Processes workers_;
  std::optional<pid_t> first_daemon_;
  bool stopping_daemons_ = false;
  bool terminating_ = false;  // From here on, an exit is no news.
  bool output_lost_ = false;
  int exit_code_ = 0;
};

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_SUPERVISOR_H_
