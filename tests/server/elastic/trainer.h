#ifndef GRADKV_TESTS_SERVER_ELASTIC_TRAINER_H_
#define GRADKV_TESTS_SERVER_ELASTIC_TRAINER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/server/elastic/audit.h"
#include "tests/server/elastic/cluster.h"
#include "tests/server/elastic/model.h"

namespace gradkv::sim {

// A worker that runs the model's program as a client does, and tells the audit what it sees.
class Trainer {
 public:
  struct Options {
    int host = 0;
    int64_t max_batch = 0;
    absl::Duration pace;   // The most that it computes for in a step.
    bool lingers = false;  // At the end, it waits for Close.
  };

  Trainer(Cluster& cluster, const Model& model, Audit& audit, Options options);

  int host() const { return options_.host; }
  bool working() const { return !process_.dead() && !finished_; }
  bool finished() const { return finished_; }  // It has seen the end of the steps.
  bool exited() const { return process_.dead(); }

  void Kill();
  void SetFrozen(bool frozen);
  void BreakStream();
  void AbandonNextStep() { abandons_ = true; }
  void QuitAfterNextStep() { quits_ = true; }
  void Close();

 private:
  // Each stage reads the answers to the calls of the one before, and makes its own.
  using Stage = void (Trainer::*)();
  void Connect();
  void Resume();
  void Init();
  void BeginHit();
  void Hit();
  void EndHit();
  void Ask();
  void Open();
  void CheckPulls();
  void SetOptimizer();
  void Work();
  void Reduce();
  void Commit();
  void Conclude();
  void Leave();
  void PullResult();
  void Finish();

  void Send(std::vector<Request> requests);
  void Send(Call call, const Values& values = {});
  void Then(Stage next);
  void Restartable(Stage stage) { resume_ = stage; }
  void Wake();

  void Expect(bool condition, std::string_view violation);
  void Trace(std::string_view line) const;

  Cluster& cluster_;
  Agenda& agenda_;
  const Model& model_;
  Audit& audit_;
  const Options options_;
  Process process_;

  Session* session_ = nullptr;
  uint64_t run_ = 0;
  std::vector<Ticket> calls_;
  std::vector<Ticket> answers_;
  Stage next_ = nullptr;
  Stage resume_ = &Trainer::Init;  // Where it goes on after it has had to join again.

  bool finished_ = false;
  bool abandons_ = false;
  bool quits_ = false;
  bool has_stalled_ = false;

  std::optional<int64_t> evaluation_;  // The epoch whose pass it is in.
  std::optional<int> hit_;
  Values own_ = {0, 0};

  // The number of its next step in this loop, if the last one's outcome is known.
  std::optional<int64_t> next_number_;

  v1::Step step_;
  int mark_ = 0;
  Values weights_;
  Audit::Reading reading_;
  int micro_batch_ = 0;
  int64_t samples_done_ = 0;
  float loss_ = 0;
};

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_TRAINER_H_
