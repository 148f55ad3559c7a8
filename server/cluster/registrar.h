#ifndef GRADKV_SERVER_CLUSTER_REGISTRAR_H_
#define GRADKV_SERVER_CLUSTER_REGISTRAR_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/random/random.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/cluster/membership.h"
#include "server/io/event_loop.h"
#include "server/protocol/roster.h"

namespace gradkv {

// Keeps this daemon's entries in the jobs' records true: who waits here, and what is held here.
// It compares and rewrites after every change, so it needs no retry logic. On the event loop.
class Registrar {
 public:
  using Done = absl::AnyInvocable<void(const absl::Status&) &&>;

  struct Observer {
    // Sees every record before it is amended, and must start a run that is this daemon's to start.
    std::function<void(const peer::JobRecord&)> on_record;

    // Runs when the accessors below may give something new, and before any record is amended.
    std::function<void()> on_change;

    // The record, with its elastic part as this daemon wants it.
    std::function<peer::JobRecord(const peer::JobRecord&)> amend_elastic;
  };

  Registrar(EventLoop& loop, Membership& membership, v1::DaemonInfo self, size_t chunk_bytes,
            Observer observer);

  // `refused` runs if the worker cannot join, or has not been withdrawn within the timeout.
  void Enlist(const std::string& job, peer::Worker worker, absl::Duration timeout, Done refused);
  void Withdraw(const std::string& job, uint64_t session);

  void SetHolding(const std::string& job, std::vector<peer::JobRecord::Holder> holding);

  // `done` runs when no daemon holds the job any more, or with the reason why one still does.
  void Drop(const std::string& job, Done done);

  void ReconcileSoon(const std::string& job);

  // Fails all that waits, and leaves the cluster.
  void Stop(const absl::Status& why);

  // Another live daemon that has the job's keys, of its latest run. None if this one is said to.
  std::optional<v1::DaemonInfo> FindHolder(const std::string& job) const;

  // The cluster's daemons, and the jobs that are forming.
  void Describe(v1::StatusReply& reply) const;

  const absl::Status& reachable() const { return reachable_; }
  const std::vector<v1::DaemonInfo>& daemons() const { return daemons_; }
  const std::map<std::string, peer::JobRecord>& records() const { return records_; }
  peer::JobRecord RecordOf(const std::string& job) const;

 private:
  struct Waiter {
    peer::Worker worker;
    Done refused;
  };

  struct DropRequest {
    Done done;
    bool found = false;
  };

  struct Entry {
    std::vector<peer::Worker> Waiting() const;

    std::map<uint64_t, Waiter> waiters;  // By session, which is the order of arrival.
    std::vector<peer::JobRecord::Holder> holding;
    std::map<uint64_t, DropRequest> drops;
  };

  void OnState(absl::StatusOr<peer::ClusterState> state);
  std::optional<peer::JobRecord> Amended(const std::string& job);  // Nothing if it is to stay.
  void Write(const std::string& job, std::optional<peer::JobRecord> wanted);
  void OnSwapped(const std::string& job);
  void Refuse(const std::string& job, uint64_t session, const absl::Status& why);
  void FinishDrops(Entry& entry, const peer::JobRecord& record);
  void GiveUpDrop(const std::string& job, uint64_t serial);
  std::string WhyWaiting(const std::string& job) const;

  EventLoop& loop_;
  Membership& membership_;
  const v1::DaemonInfo self_;
  const size_t chunk_bytes_;
  const Observer observer_;

  const std::string keeper_ = membership_.durable() ? "etcd" : "the coordinator";
  absl::Status reachable_ = absl::UnavailableError(keeper_ + " has not answered yet");
  std::vector<v1::DaemonInfo> daemons_;
  std::map<std::string, peer::JobRecord> records_;

  std::map<std::string, Entry> entries_;

  // The jobs with a reconciliation queued or a swap in flight, and their swaps in a row so far.
  std::map<std::string, int> busy_;
  absl::InsecureBitGen random_;
  uint64_t last_drop_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_CLUSTER_REGISTRAR_H_
