#ifndef GRADKV_CLIENT_BATCH_CALLS_H_
#define GRADKV_CLIENT_BATCH_CALLS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/client.h"
#include "client/session.h"

namespace gradkv::client {

// Client::Batches. Thread-safe.
class BatchCalls {
 public:
  explicit BatchCalls(std::shared_ptr<Session> session) : session_(std::move(session)) {}

  // Waits for the first batch, so that the daemon's refusal comes from here. A refused start does
  // not count as a pass.
  absl::StatusOr<std::unique_ptr<BatchStream>> Start(std::string_view name,
                                                     const BatchOptions& options);

 private:
  const std::shared_ptr<Session> session_;

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, uint64_t> passes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_BATCH_CALLS_H_
