#ifndef GRADKV_SERVER_MONITORING_REPORTER_H_
#define GRADKV_SERVER_MONITORING_REPORTER_H_

#include <functional>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "server/daemon.h"
#include "server/io/inquirer.h"

namespace gradkv {

// Answers GetStatus and Probe, which may take other daemons' help. On the event loop.
class Reporter {
 public:
  // `complete` adds what the Daemon does not know to its status.
  Reporter(EventLoop& loop, Daemon& daemon, Inquirer& inquirer,
           std::function<void(v1::StatusReply&)> complete)
      : loop_(loop), daemon_(daemon), inquirer_(inquirer), complete_(std::move(complete)) {}

  v1::StatusReply Describe(const v1::StatusRequest& request = {}) const;  // At once.

  void GetStatus(const v1::StatusRequest& request, Respond<v1::StatusReply> respond);
  void Probe(const v1::ProbeRequest& request, Respond<v1::ProbeReply> respond);

  // Soon answers what is under way, and asks no other daemon again.
  void Stop();

 private:
  void AfterSurvey(EventLoop::Event then);
  void AwaitSurvey(absl::Time deadline);
  absl::StatusOr<v1::DaemonInfo> Find(uint64_t id) const;
  absl::StatusOr<Address> AddressOf(const v1::DaemonInfo& daemon) const;
  absl::Status BeginProbe(const v1::ProbeRequest& request, Respond<v1::ProbeReply>& respond);

  EventLoop& loop_;
  Daemon& daemon_;
  Inquirer& inquirer_;
  const std::function<void(v1::StatusReply&)> complete_;
  std::vector<EventLoop::Event> after_survey_;  // Requests that overlap share one.
  bool stopped_ = false;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_MONITORING_REPORTER_H_
