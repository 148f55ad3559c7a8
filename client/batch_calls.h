#ifndef GRADKV_CLIENT_BATCH_CALLS_H_
#define GRADKV_CLIENT_BATCH_CALLS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/batches.h"
#include "client/bookmarks.h"
#include "client/collective_calls.h"
#include "client/session.h"

namespace gradkv::client {

// Client::Batches. Thread-safe.
class BatchCalls {
 public:
  // Streams use `collectives` only while the session is open.
  BatchCalls(std::shared_ptr<Session> session, CollectiveCalls& collectives, int rank)
      : session_(std::move(session)), collectives_(collectives), rank_(rank) {}

  absl::StatusOr<std::unique_ptr<BatchStream>> Start(std::string_view name,
                                                     const BatchOptions& options);

  Bookmarks& bookmarks() { return bookmarks_; }

 private:
  using Passes = std::shared_ptr<std::atomic<uint64_t>>;

  Passes PassesOf(std::string_view name);

  const std::shared_ptr<Session> session_;
  CollectiveCalls& collectives_;
  const int rank_;
  Bookmarks bookmarks_;

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Passes> passes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_BATCH_CALLS_H_
