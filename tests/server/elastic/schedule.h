#ifndef GRADKV_TESTS_SERVER_ELASTIC_SCHEDULE_H_
#define GRADKV_TESTS_SERVER_ELASTIC_SCHEDULE_H_

#include <cstdint>
#include <deque>
#include <string>

#include "tests/server/elastic/audit.h"
#include "tests/server/elastic/cluster.h"
#include "tests/server/elastic/model.h"
#include "tests/server/elastic/trainer.h"

namespace gradkv::sim {

// One training from start to end, with the hosts, the model and the faults that its seed gives it.
class Schedule {
 public:
  // `data_dir` is for checkpoints, and need not exist.
  Schedule(uint64_t seed, const std::string& data_dir, bool trace = false);

  // Returns the first violation, or nothing.
  std::string Run();

  Cluster& cluster() { return cluster_; }
  const Tally& reached() const { return audit_.reached(); }

 private:
  void AwaitMoment();
  void Strike();
  void Calm();
  void FinishTraining();
  void WindDown();

  void KillWorker();
  void StallWorker();
  void KillDaemon();
  void DrainDaemon();
  void FreezeDaemon();
  void Partition();
  void Suspect();
  void CutOffRecord();

  void ImplicateAll();
  void AddWorker(int host);
  Trainer* AnyWorker();
  Daemon* AnyDaemon();
  absl::Duration AnySpell();
  void RestartLater(Daemon& daemon);
  void Mend(absl::Duration delay, Event repair);
  int times(const std::string& what) const;

  const std::string data_dir_;
  const bool crowded_;  // Most of its views have a hub.
  const int hosts_ = crowded_ ? 8 : 5;
  Cluster cluster_;
  Agenda& agenda_ = cluster_.agenda();
  const Model model_;
  Audit audit_{cluster_, model_};
  std::deque<Trainer> trainers_;
  const absl::Duration pace_;
  int repairs_due_ = 0;
};

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_SCHEDULE_H_
