#ifndef GRADKV_TESTS_SERVER_ELASTIC_AUDIT_H_
#define GRADKV_TESTS_SERVER_ELASTIC_AUDIT_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/server/elastic/cluster.h"
#include "tests/server/elastic/copies.h"
#include "tests/server/elastic/inquest.h"
#include "tests/server/elastic/model.h"

namespace gradkv::sim {

// Checks what daemons hold and what workers are told against the model and against each other, and
// flags what does not fit. A *run* is named by its incarnation.
class Audit : public Observer {
 public:
  // What a worker pulled in a step. A daemon that does not yet know of its eviction may give old
  // rows and hits, so they count only if the step commits.
  struct Reading {
    std::vector<int> hits_due;  // Acknowledged before the pull.
    Values rows;
    Values hits;
    Values hit_rows;
  };

  Audit(Cluster& cluster, const Model& model);

  void OnMessage(const Daemon& receiver, const peer::Message& message) override;
  void OnAnswer(const Daemon& daemon, uint64_t session, const v1::Reply& reply) override;
  void OnLinksRefused(const Daemon& daemon) override { inquest_.Implicate(daemon); }
  void OnFarewell(const Daemon& daemon, uint64_t session) override;

  // A worker's part in one attempt at a step. Returns its mark, or 0 if it is flagged.
  int BeginPart(uint64_t run, bool evaluation, const v1::Step& step);
  Reading BeginReading(uint64_t run) const;
  void EndPart(int mark, bool committed, float loss, const Reading& reading);

  // Asynchronous pushes, while the model has room for them.
  std::optional<int> BeginHit();
  void SendHit(int number, uint64_t run);
  void EndHit(int number) { hits_[number].acknowledged = true; }
  Ids hit_ids() const;

  void ExcuseTimeouts() { timeouts_excused_ = true; }
  void OnError(uint64_t run, bool joining, const absl::Status& error);

  void CheckBackups();  // When no step, push or change of view is under way.
  void CheckParts();    // At the end.

  Inquest& inquest() { return inquest_; }
  void Count(const std::string& what) { ++reached_[what]; }
  const Tally& reached() const { return reached_; }

 private:
  struct Part {
    uint64_t run;
    bool evaluation;
    v1::Step step;
    std::optional<bool> committed;  // Unknown if its worker was lost or had to rejoin.
  };

  struct Hit {
    std::optional<uint64_t> run;  // 0 if it went to several, of which a checkpoint may link two.
    bool acknowledged = false;
  };

  struct Run {
    std::map<uint64_t, std::map<std::string, Copy>> after;  // By the count of committed steps.
    const Values& marks() const { return after.rbegin()->second.at("marks").values; }
  };

  void Inspect(const Daemon& daemon);
  void CheckAgainstPlainLoop(const std::map<std::string, Copy>& copies);
  size_t CountSteps(const Values& marks, bool evaluation);
  const Model::Window* WindowOf(const Part& part) const;
  void CheckHits(uint64_t run, const Reading& reading);
  void Expect(bool condition, std::string_view violation);

  Cluster& cluster_;
  const Model& model_;
  Tally reached_;
  Inquest inquest_;
  std::map<uint64_t, Run> runs_;
  std::vector<Part> parts_;
  bool has_missed_a_commit_ = false;  // Its daemon dropped its keys as it answered.
  std::vector<Hit> hits_;
  bool timeouts_excused_ = model_.options().elastic.min_workers() > 1;
};

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_AUDIT_H_
