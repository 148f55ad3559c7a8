#include "tests/server/elastic/session.h"

#include <utility>

namespace gradkv::sim {

Ticket Session::Join(const v1::Elastic& elastic, uint64_t rejoins, absl::Duration timeout) {
  Application application{.elastic = elastic, .rejoins = rejoins, .timeout = timeout};
  application.worker.set_session(id_);
  auto outcome = std::make_shared<Outcome>();
  Enqueue([this, application = std::move(application), outcome]() mutable {
    daemon_.OnJoin(std::move(application), AnswerTo(outcome, {}));
  });
  return outcome;
}

Ticket Session::Submit(Call call, const Values& values) {
  call.session = id_;
  Loan loan(call, values);
  auto outcome = std::make_shared<Outcome>();
  Enqueue([this, call = std::move(call), loan = std::move(loan), outcome]() mutable {
    daemon_.OnCall(std::move(call), AnswerTo(outcome, std::move(loan)));
  });
  return outcome;
}

void Session::Break() {
  if (std::exchange(broken_, true)) return;
  requests_.clear();
  daemon_.process().Soon([this] { daemon_.OnSessionEnd(id_); });
  agenda_.Soon([this] { listener_(); });
}

Daemon::Answer Session::AnswerTo(std::shared_ptr<Outcome> outcome, Loan loan) {
  return [this, outcome = std::move(outcome), loan = std::move(loan)](v1::Reply reply) {
    Outcome result = loan.End(std::move(reply));
    result.reply->clear_data();  // It may pin a version.
    agenda_.Soon([this, outcome, result = std::move(result)]() mutable {
      if (broken_) return;
      *outcome = std::move(result);
      listener_();
    });
  };
}

void Session::Enqueue(Event request) {
  if (broken_) return;
  requests_.push_back(std::move(request));
  daemon_.process().Soon([this] {
    if (broken_) return;
    Event next = std::move(requests_.front());
    requests_.pop_front();
    std::move(next)();
  });
}

}  // namespace gradkv::sim
