#ifndef GRADKV_SERVER_LOCAL_NCCL_EXECUTOR_H_
#define GRADKV_SERVER_LOCAL_NCCL_EXECUTOR_H_

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "device/nccl_library.h"
#include "server/local/local_options.h"
#include "server/local/local_reducer.h"
#include "server/local/nccl_team.h"
#include "server/local/thread_pool.h"

namespace gradkv {

// Runs all jobs' passes with NCCL, on one thread, since communicators that share a GPU must not run
// at once. Passes that wait together go as one group. After its first failure it leaves every pass
// to the trees. In a pass, `gpu` is an index into the devices. Thread-safe.
class NcclExecutor {
 public:
  // `cards` has CUDA's number for each device. All three references must outlive it.
  NcclExecutor(std::unique_ptr<NcclLibrary> library, const Devices& devices,
               const std::vector<int>& cards, const LocalOptions& options)
      : library_(std::move(library)), devices_(devices), cards_(cards), options_(options) {}

  std::string version() const { return library_->version(); }
  bool usable() const { return usable_; }
  bool Takes(const LocalPass& pass) const { return usable_ && NcclTeam::KindOf(pass); }

  // As LocalReducer::Run(), for a pass that it took when asked.
  void Run(LocalPass pass, LocalReducer& trees, LocalReducer::Done done);

 private:
  struct Task {
    std::set<int> gpus;
    LocalPass pass;
    LocalReducer* trees;
    LocalReducer::Done done;
  };

  std::vector<Task> TakeGroup();
  void RunGroup(std::vector<Task> tasks);
  absl::Status OpenTeam(const std::set<int>& gpus);
  void GiveUp(const absl::Status& why);

  const std::unique_ptr<NcclLibrary> library_;
  const Devices& devices_;
  const std::vector<int>& cards_;
  const LocalOptions& options_;
  std::atomic<bool> usable_ = true;
  std::map<std::set<int>, NcclTeam> teams_;  // Only for the thread.

  absl::Mutex mutex_;
  std::deque<Task> waiting_ ABSL_GUARDED_BY(mutex_);
  ThreadPool thread_{1};
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_NCCL_EXECUTOR_H_
