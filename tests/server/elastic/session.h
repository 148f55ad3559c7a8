#ifndef GRADKV_TESTS_SERVER_ELASTIC_SESSION_H_
#define GRADKV_TESTS_SERVER_ELASTIC_SESSION_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

#include "tests/server/calls.h"
#include "tests/server/elastic/daemon.h"

namespace gradkv::sim {

// A worker's stream to a daemon. Requests arrive in order. When it breaks, the requests and replies
// that are on their way are lost.
class Session {
 public:
  Session(Agenda& agenda, Daemon& daemon)
      : agenda_(agenda), daemon_(daemon), id_(daemon.OpenSession()) {}

  Daemon& daemon() const { return daemon_; }
  uint64_t id() const { return id_; }
  bool broken() const { return broken_; }

  // Runs after each reply, and when the stream breaks.
  void Listen(std::function<void()> listener) { listener_ = std::move(listener); }

  Ticket Join(const v1::Elastic& elastic, uint64_t rejoins, absl::Duration timeout);
  Ticket Submit(Call call, const Values& values = {});
  void Break();

 private:
  Daemon::Answer AnswerTo(std::shared_ptr<Outcome> outcome, Loan loan);
  void Enqueue(Event request);

  Agenda& agenda_;
  Daemon& daemon_;
  const uint64_t id_;
  bool broken_ = false;
  std::function<void()> listener_ = [] {};
  std::deque<Event> requests_;
};

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_SESSION_H_
