#ifndef GRADKV_SERVER_LOCAL_CONTEST_H_
#define GRADKV_SERVER_LOCAL_CONTEST_H_

#include <cstddef>
#include <map>
#include <optional>
#include <set>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/local/local_options.h"
#include "server/local/local_reducer.h"
#include "server/local/nccl_executor.h"
#include "server/local/thread_pool.h"

namespace gradkv {

// Gives each pass to the faster of trees and NCCL. The first pass of a class waits while both are
// timed, on memory of the contest's own. Thread-safe.
class Contest {
 public:
  // All three must outlive it.
  Contest(NcclExecutor& nccl, const Devices& devices, const LocalOptions& options)
      : nccl_(nccl), devices_(devices), options_(options) {}

  // As NcclExecutor::Run().
  void Run(LocalPass pass, LocalReducer& trees, LocalReducer::Done done);

 private:
  struct Class {
    static Class Of(const LocalPass& pass);

    std::set<int> gpus;
    Collective::Kind kind;
    size_t bytes;  // The size that is timed.

    auto operator<=>(const Class&) const = default;
  };

  std::optional<bool> NcclWon(const Class& of);
  bool Judge(const Class& of, LocalReducer& trees);
  absl::StatusOr<bool> Race(const Class& of, LocalReducer& trees);

  NcclExecutor& nccl_;
  const Devices& devices_;
  const LocalOptions& options_;

  absl::Mutex mutex_;
  std::map<Class, bool> nccl_won_ ABSL_GUARDED_BY(mutex_);
  ThreadPool judge_{1};
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_CONTEST_H_
