#include "client/outcome.h"

namespace gradkv::client {

Done<> AfterAll(size_t count, Done<> done) {
  if (count == 0) done(absl::OkStatus());
  if (count <= 1) return done;
  struct Tally {
    absl::Mutex mutex;
    size_t ended ABSL_GUARDED_BY(mutex) = 0;
    absl::Status first_failure ABSL_GUARDED_BY(mutex);
  };
  return [tally = std::make_shared<Tally>(), count, done = std::move(done)](absl::Status status) {
    {
      const absl::MutexLock lock(tally->mutex);
      tally->first_failure.Update(status);
      if (++tally->ended < count) return;
      status = tally->first_failure;
    }
    done(std::move(status));
  };
}

void Failures::Add(const absl::Status& failure, Seen seen) {
  const absl::MutexLock lock(mutex_);
  while (!failures_.empty() && *failures_.back().second) failures_.pop_back();
  failures_.emplace_back(failure, std::move(seen));
}

absl::Status Failures::FirstUnseen() const {
  const absl::MutexLock lock(mutex_);
  for (const auto& [failure, seen] : failures_) {
    if (!*seen) return failure;
  }
  return absl::OkStatus();
}

}  // namespace gradkv::client
