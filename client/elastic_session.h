#ifndef GRADKV_CLIENT_ELASTIC_SESSION_H_
#define GRADKV_CLIENT_ELASTIC_SESSION_H_

#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <thread>

#include "absl/base/call_once.h"
#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/connection.h"
#include "client/session.h"
#include "client/settings.h"

namespace gradkv::client {

// A session that replaces a dropped connection as soon as a call needs one. The calls of the step
// that was open then succeed emptily, and all others are sent again, in their order.
//
// Even the empty answers wait for the new connection: until the daemon has come round, or another
// has taken its place, it might still write to the memory that those calls lent it.
class ElasticSession final : public Session {
 public:
  ElasticSession(Settings settings, std::shared_ptr<Connection> connection);

  bool elastic() const override { return true; }
  std::shared_ptr<Connection> connection() const override;
  void Send(v1::Request request, std::string what, CallNotes notes, OnAnswer on_answer) override;
  absl::Status CheckOpen(std::string_view what) const override;
  absl::Status Close(bool unfinished) override;

 private:
  struct Errand;
  using ErrandPtr = std::shared_ptr<Errand>;

  void Admit(Errand& errand) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Every errand goes back and forth between the first two until it comes to the third.
  void Dispatch(const ErrandPtr& errand, const std::shared_ptr<Connection>& connection);
  void Hold(const ErrandPtr& errand);
  void Finish(const ErrandPtr& errand, absl::StatusOr<Answer> answer);

  // Notes what the daemon knows of this worker only as long as `connection` lasts.
  void Remember(const Errand& errand, const v1::Reply& reply,
                const std::shared_ptr<Connection>& connection);

  // The keeper's work.
  void ServeHeld();
  void Rejoin() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Settings settings_;

  absl::once_flag close_once_;
  absl::Status close_status_;

  mutable absl::Mutex mutex_;
  std::shared_ptr<Connection> connection_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);  // Why there will be no other connection.
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;

  uint64_t admitted_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t finished_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, ErrandPtr> held_ ABSL_GUARDED_BY(mutex_);  // By number.
  bool serving_held_ ABSL_GUARDED_BY(mutex_) = false;

  std::shared_ptr<Connection> dealer_ ABSL_GUARDED_BY(mutex_);  // Answered the latest NextStep.
  bool in_step_ ABSL_GUARDED_BY(mutex_) = false;

  // By number, the answered calls that a new connection begins with.
  std::map<uint64_t, v1::Request> standing_ ABSL_GUARDED_BY(mutex_);

  std::mt19937_64 retry_ids_ ABSL_GUARDED_BY(mutex_);

  std::thread keeper_;  // Last, because it uses the rest.
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_ELASTIC_SESSION_H_
