#ifndef GRADKV_SERVER_KEPT_RUN_H_
#define GRADKV_SERVER_KEPT_RUN_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "server/job.h"

namespace gradkv {

// What a daemon with workers has of a kept run that is over. Readers get replicated keys straight
// from its store. For the rest, the run's daemons link up again when first needed, in an
// *afterlife*: a job with no workers. On the event loop.
class KeptRun {
 public:
  // `changed` runs when Holding may have changed.
  KeptRun(const Machinery& machinery, const Job& run, std::function<void()> changed);
  KeptRun(const KeptRun&) = delete;
  KeptRun& operator=(const KeptRun&) = delete;

  // Lets the calls in flight finish.
  ~KeptRun();

  void Submit(Call call, Answer answer);

  // Starts it, if need be. The run's failure if it has one.
  absl::StatusOr<std::shared_ptr<Job>> Afterlife();

  // Null if there is none. Whoever takes over the store must wait until it is over.
  const std::shared_ptr<Job>& afterlife() const { return afterlife_; }

  uint64_t incarnation() const { return view_.proto().incarnation(); }
  const std::shared_ptr<Store>& store() const { return store_; }
  peer::JobRecord::Holder Holding() const;  // But for the daemon.
  v1::JobStatus Describe(const v1::StatusRequest& request) const;

 private:
  const Machinery machinery_;
  const View view_;  // Of the afterlife.
  const HostId self_;
  const std::shared_ptr<Store> store_;
  const absl::Status failure_;
  const v1::JobStatus status_;
  const std::function<void()> changed_;
  std::shared_ptr<Job> afterlife_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_KEPT_RUN_H_
