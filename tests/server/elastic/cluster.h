#ifndef GRADKV_TESTS_SERVER_ELASTIC_CLUSTER_H_
#define GRADKV_TESTS_SERVER_ELASTIC_CLUSTER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "tests/server/elastic/agenda.h"
#include "tests/server/elastic/daemon.h"
#include "tests/server/elastic/record_store.h"
#include "tests/server/elastic/session.h"

namespace gradkv::sim {

inline constexpr absl::Duration kProgressTimeout = absl::Seconds(20);

// Sees what daemons do, at the moment at which they do it.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void OnMessage(const Daemon& /*receiver*/, const peer::Message& /*message*/) {}
  virtual void OnAnswer(const Daemon& /*daemon*/, uint64_t /*session*/,
                        const v1::Reply& /*reply*/) {}
  virtual void OnLinksRefused(const Daemon& /*daemon*/) {}                    // For want of a job.
  virtual void OnFarewell(const Daemon& /*daemon*/, uint64_t /*session*/) {}  // Going, or lost.
};

// Hosts with the real state machines of an elastic job, their network and their record, all on one
// thread. The seed decides everything that happens.
class Cluster {
 public:
  struct Options {
    uint64_t seed = 0;
    size_t chunk_bytes = 64;
    std::string data_dir;  // One that all hosts share.
    bool durable_record = true;
    bool trace = false;  // Print what happens.
  };

  explicit Cluster(Options options);
  ~Cluster();

  Agenda& agenda() { return agenda_; }
  RecordStore& store() { return store_; }
  const peer::Succession& succession() const { return store_.record().elastic(); }

  Daemon& Start(int host);                           // Unless its daemon is alive.
  Daemon& at(int host) { return *hosts_.at(host); }  // The latest.
  Daemon& Find(uint64_t id);
  std::deque<Daemon>& daemons() { return daemons_; }  // The dead too.
  Session& Connect(int host);

  // A cut is in one direction: `from` gets nothing through to `to`, and notices in time.
  void SetCut(int from, int to, bool cut);
  bool has_cuts() const { return !cuts_.empty(); }
  bool IsCut(int from, int to) const { return cuts_.contains({from, to}); }

  // Messages for which this is true are not delivered for now.
  using Filter = std::function<bool(int from, int to, const peer::Message&)>;
  void HoldBack(Filter filter);
  bool IsHeld(int from, int to, const peer::Message& message) const {
    return held_ && held_(from, to, message);
  }

  // Both stop at the first violation.
  bool RunUntil(const std::function<bool()>& done, absl::Duration patience);
  void RunFor(absl::Duration time);

  void Flag(std::string_view violation);
  const std::string& violation() const { return violation_; }  // The first, if there is one.

  void Observe(Observer& observer) { observer_ = &observer; }
  Observer& observer() { return *observer_; }

  void Trace(std::string_view line) const;
  void Trace(const Daemon& daemon, std::string_view line) const;

  // For Daemon.
  ElasticJob::Settings SettingsFor(uint64_t daemon) const;
  void Review();

 private:
  const Options options_;
  Agenda agenda_{options_.seed};
  RecordStore store_{agenda_};
  std::deque<Daemon> daemons_;
  std::map<int, Daemon*> hosts_;
  std::deque<Session> sessions_;
  std::set<std::pair<int, int>> cuts_;
  Filter held_;
  Observer nobody_;
  Observer* observer_ = &nobody_;
  std::string violation_;
};

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_CLUSTER_H_
