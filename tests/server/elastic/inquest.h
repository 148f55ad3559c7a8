#ifndef GRADKV_TESTS_SERVER_ELASTIC_INQUEST_H_
#define GRADKV_TESTS_SERVER_ELASTIC_INQUEST_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "tests/server/elastic/cluster.h"
#include "tests/server/elastic/model.h"

namespace gradkv::sim {

// How often each thing worth testing has happened.
using Tally = std::map<std::string, int>;

// The entries that a schedule times its faults by, or takes for progress.
inline constexpr char kReadyCame[] = "a daemon heard that another was ready";
inline constexpr char kHandoverCame[] = "a daemon heard of another's handover";
inline constexpr char kRecordChanged[] = "the record changed";
inline constexpr char kPartCommitted[] = "a worker committed a step";

// Watches the record, and flags every eviction and every end of a run for which the schedule gave
// no cause.
class Inquest {
 public:
  Inquest(Cluster& cluster, const Model::Options& model, Tally& reached);

  // Its links have been tampered with, so it may be taken for dead.
  void Implicate(const Daemon& daemon) { implicated_.insert(daemon.id()); }

  // A fault may cost the job this many hosts.
  void Allow(int hosts) { hosts_struck_ += hosts; }

  void OnStepOpen(const Daemon& daemon);
  void OnCommit(const Daemon& daemon, uint64_t session);

  // It is lost, closing or dismissed, or stalls so that it may be.
  void OnWorkerGone(const Daemon& daemon, uint64_t session) { gone_.emplace(daemon.id(), session); }

  bool IsOver(uint64_t run) const { return runs_.contains(run) && runs_.at(run).over; }
  bool LostData(uint64_t run) const;  // Whether the faults allow it. With 0, for any run.

 private:
  using WorkerId = std::pair<uint64_t, uint64_t>;  // Daemon and session.

  struct Run {
    // The latest view that has opened a step, and so has all its copies.
    peer::View whole;
    std::multimap<uint64_t, uint64_t> evictions;  // From view to daemon.

    uint64_t committed = 0;
    std::set<WorkerId> informed;  // Told of that commit.

    bool over = false;
    bool destroyed = false;  // Some of its state, by then.
  };

  void OnRecord(const peer::Succession& before, const peer::Succession& after);
  void OnEviction(uint64_t id);
  void OnNewView(const peer::Succession& sealed, const peer::View& next);
  void OnEnding(const peer::Succession& record, const absl::Status& ending);
  bool IsAnythingDestroyed(const peer::Succession& record) const;
  bool Stays(const peer::Succession& record, const WorkerId& worker) const;

  Cluster& cluster_;
  const Model::Options& model_;
  Tally& reached_;
  std::map<uint64_t, Run> runs_;
  std::set<uint64_t> implicated_;
  int hosts_struck_ = 0;
  std::set<uint64_t> fenced_;
  std::set<WorkerId> gone_;
};

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_INQUEST_H_
