#ifndef GRADKV_TESTS_END_TO_END_CLUSTER_H_
#define GRADKV_TESTS_END_TO_END_CLUSTER_H_

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "client/client.h"
#include "gradkv/v1/gradkv.pb.h"
#include "tests/end_to_end/process.h"

namespace gradkv {

inline constexpr char kGradkv[] = "cli/gradkv";

struct Job {
  std::vector<int> hosts;  // The daemon of each rank.
  std::string name = "job";
  std::set<int> over_tcp;   // Ranks.
  std::set<int> elsewhere;  // Ranks that Run leaves to the test.
  bool keep = false;
};

struct ClusterOptions {
  int daemons = 1;
  Words flags;
  std::vector<Words> own_flags;  // For the first daemons.
  bool started = true;
  std::string program = kGradkv;
};

// Real daemons on loopback, behind a token. Daemon 0 is the coordinator. If the test has failed,
// their logs are printed at the end. Start processes only from the test's own thread.
class Cluster {
 public:
  explicit Cluster(ClusterOptions options = {});
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  void Start(int host);  // Or start again.
  void AwaitMembers() const;
  const Process& daemon(int host) const { return *daemons_.at(host); }

  std::string Path(const std::string& name) const { return folder_ + "/" + name; }
  std::string UnixAddress(int host) const;
  ConnectOptions WorkerOptions(const Job& job, int rank) const;
  ConnectOptions ReaderOptions(const Job& job, int host) const;

  v1::StatusReply Status(int host) const;
  v1::JobStatus JobOn(int host) const;  // Its first job, or an empty message.
  bool BecomesEmpty() const;            // No jobs and no reserved memory, on any daemon.

  // Connects a thread for each rank and runs `work` on it. What `work` leaves open must close with
  // no error.
  void Run(const Job& job, const std::function<void(Client&)>& work) const;

  // The same for a job that is meant to fail: every Close must report a failure.
  void RunFailing(const Job& job, const std::function<void(Client&)>& work) const;

  // Runs a short job and checks its results.
  void ExpectServes(const Job& job) const;

 private:
  absl::StatusOr<v1::StatusReply> TryStatus(int host) const;
  void RunRanks(const Job& job, const std::function<void(Client&)>& work) const;

  const ClusterOptions options_;
  std::string folder_ = "/tmp/gkvXXXXXX";  // Short, because socket paths must be.
  int port_holder_ = -1;
  std::string coordinator_;
  std::vector<std::unique_ptr<Process>> daemons_;
};

}  // namespace gradkv

#endif  // GRADKV_TESTS_END_TO_END_CLUSTER_H_
