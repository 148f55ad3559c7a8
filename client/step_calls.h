#ifndef GRADKV_CLIENT_STEP_CALLS_H_
#define GRADKV_CLIENT_STEP_CALLS_H_

#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/outcome.h"
#include "client/session.h"
#include "client/steps.h"

namespace gradkv::client {

// Client::Steps and Client::ShareState. Thread-safe. Streams and steps keep it alive.
class StepCalls : public std::enable_shared_from_this<StepCalls> {
 public:
  StepCalls(std::shared_ptr<Session> session, std::shared_ptr<const Failures> failures)
      : session_(std::move(session)), failures_(std::move(failures)) {}

  absl::StatusOr<std::unique_ptr<StepStream>> Start(std::string_view name,
                                                    const StepsOptions& options);
  absl::Status ShareState(DumpState dump, RestoreState restore);

  // As of the latest answer to NextStep. They take no lock, so a forked child may ask.
  int rank() const { return rank_; }
  int world_size() const { return world_size_; }
  bool is_leader() const { return is_leader_; }

  // Whether this worker was dealt a step of some name, and has not seen their end since.
  bool unfinished() const;

 private:
  class Loop;

  struct Sharing {
    DumpState dump;
    RestoreState restore;
  };

  std::shared_ptr<const Sharing> sharing() const;  // Null until ShareState.
  void Note(const std::string& name, const v1::Step& step);

  const std::shared_ptr<Session> session_;
  const std::shared_ptr<const Failures> failures_;
  std::atomic<int> rank_ = 0;
  std::atomic<int> world_size_ = 1;
  std::atomic<bool> is_leader_ = false;

  mutable absl::Mutex mutex_;
  std::shared_ptr<const Sharing> sharing_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> unfinished_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_STEP_CALLS_H_
