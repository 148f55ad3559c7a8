#ifndef GRADKV_SERVER_DAEMON_H_
#define GRADKV_SERVER_DAEMON_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "server/cluster/registrar.h"
#include "server/elastic_runs.h"
#include "server/exchange/relays.h"
#include "server/job.h"
#include "server/kept_run.h"

namespace gradkv {

// This host's jobs, from their first worker until their keys are freed. On the event loop.
class Daemon {
 public:
  Daemon(const Machinery& machinery, Membership& membership, v1::DaemonInfo self,
         size_t chunk_bytes, size_t most_jobs);

  // ResourceExhausted if a worker of this job would make it one too many.
  absl::Status CheckRoomFor(const std::string& job) const;

  // `joined` runs once the job has taken the worker or cannot, perhaps before these return.
  std::shared_ptr<Seat> Join(const std::string& job, peer::Worker worker, absl::Duration timeout,
                             Answer joined);
  std::shared_ptr<Seat> JoinElastic(const std::string& job, Application application, Answer joined);

  // A call by a client with no rank. If the job's keys are elsewhere, it is passed on.
  void Read(const std::string& job, Call call, Answer answer);

  Receiver<peer::Frame> AcceptLink(const SenderPtr<v1::Error>& sender);

  void Drop(const std::string& job, Registrar::Done done);

  const v1::DaemonInfo& self() const { return self_; }
  const std::vector<v1::DaemonInfo>& cluster() const { return registrar_.daemons(); }

  // Has every job find out who is waiting for whom.
  void BeginSurvey();
  bool surveyed() const;

  // Of this daemon alone. The waits are those of the last survey.
  v1::StatusReply Describe(const v1::StatusRequest& request) const;

  // Helps no more jobs, and runs `idle` once no job or waiting worker needs this daemon.
  void WhenIdle(std::function<void()> idle);

  // Ends the fixed jobs, and runs `done` once the elastic ones have gone on without this daemon.
  void Drain(std::function<void()> done);

  // Ends every job, and refuses new ones.
  void Stop();

 private:
  using RunId = std::pair<std::string, uint64_t>;  // Name and incarnation.

  using Joined = absl::AnyInvocable<void(absl::StatusOr<std::shared_ptr<Job>>) &&>;

  struct Joining {
    std::string job;
    Joined joined;
  };

  struct InboundLink;

  void CancelJoin(const std::string& job, uint64_t session);
  void StopHelping();
  void EndFixedJobs();
  void OnFrame(const std::shared_ptr<InboundLink>& link, peer::Frame frame);
  bool Postpone(const std::shared_ptr<InboundLink>& link, const peer::View& view);
  void Resume(const std::shared_ptr<InboundLink>& link);
  void ResumeEarlyLinks(const RunId& id);
  void Attach(InboundLink& link, const peer::View& view);
  absl::StatusOr<std::shared_ptr<Job>> FindAfterlife(const peer::View& view);
  void Observe(const peer::JobRecord& record);
  absl::StatusOr<std::shared_ptr<Job>> FindOrStart(const peer::View& proto);
  void Admit(const std::shared_ptr<Job>& job, HostId self);
  void OnJobChanged(const RunId& id);
  void Retire(const RunId& id, const std::shared_ptr<Job>& job);
  void PublishHolding(const std::string& name);
  void CheckIdle();
  std::shared_ptr<Job> NewestRunning(const std::string& name) const;

  const Machinery machinery_;
  Membership& membership_;
  v1::DaemonInfo self_;
  const size_t most_jobs_;

  std::map<uint64_t, Joining> joining_;  // By session.
  uint64_t last_session_ = 0;

  std::map<RunId, std::shared_ptr<Job>> running_;
  std::map<RunId, std::weak_ptr<Job>> retired_;  // Over, but with workers or links still open.
  std::map<std::string, std::unique_ptr<KeptRun>> kept_;

  // Links without the view, of runs that have not started here. The hub's link will bring it.
  std::map<std::shared_ptr<InboundLink>, RunId> early_links_;

  // How recent runs ended, so that a late link neither revives one nor waits in vain.
  std::map<RunId, absl::Status> endings_;
  std::deque<RunId> ending_order_;

  std::vector<std::function<void()>> idle_callbacks_;
  std::vector<std::function<void()>> drained_callbacks_;
  Relays relays_{machinery_.dialer, machinery_.budget};
  absl::Status stopped_;
  Registrar registrar_;
  ElasticRuns elastic_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_DAEMON_H_
