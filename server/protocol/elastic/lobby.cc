#include "server/protocol/elastic/lobby.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/protocol/elastic/succession.h"
#include "server/protocol/wording.h"

namespace gradkv {

void Lobby::Enter(Application application, const Store& store, MemoryBudget& budget,
                  absl::Time now) {
  const uint64_t session = application.worker.session();
  const bool takes_vacancy = crew_.hands.empty();
  Hand& hand = crew_.hands[session];
  hand.worker = application.worker;
  hand.worker.set_rank(-1);
  hand.join_deadline = now + application.timeout;
  hand.joining = std::move(application);
  size_t bytes = 0;
  for (const auto& [name, key] : store) {
    if (key->table() != nullptr) continue;
    if (key->definition().replicated() && !takes_vacancy) bytes += key->spec().bytes();
    if (hand.worker.inline_data()) bytes += key->spec().bytes();
  }
  if (const absl::Status room = budget.Grow(hand.room, bytes); !room.ok())
    SendAway(session, {room});
}

void Lobby::TurnAwayUnfit(absl::Time now) {
  const v1::Elastic* first = nullptr;
  for (const uint64_t session : Waiting()) {
    const Hand& hand = crew_.hands.at(session);
    if (hand.seated()) continue;
    absl::Status status = record_.Vet(*hand.joining);
    if (first != nullptr) status.Update(CheckSameSettings(hand.joining->elastic, *first));
    if (status.ok() && now >= hand.join_deadline) {
      status = absl::DeadlineExceededError(absl::StrCat("it has not taken this worker in ",
                                                        InSeconds(hand.joining->timeout), ": ",
                                                        WhyWaiting()));
    }
    if (!status.ok()) {
      SendAway(session, {status});
    } else if (first == nullptr) {
      first = &hand.joining->elastic;
    }
  }
}

void Lobby::LetIn(const View& view, const peer::Progress& progress) {
  const uint64_t incarnation = view.proto().incarnation();
  for (const uint64_t session : Waiting()) {
    Hand& hand = crew_.hands.at(session);
    if (!hand.seated()) continue;
    const uint64_t rejoins = hand.joining->rejoins;
    if (rejoins != 0 && rejoins != incarnation && progress.loops().empty()) {
      SendAway(session,
               {absl::NotFoundError(
                   "it has ended while this worker was away, before its first checkpoint")});
      continue;
    }
    v1::Reply reply;
    reply.set_incarnation(incarnation);
    answers_.push_back({std::exchange(hand.joining, std::nullopt)->call, std::move(reply)});
  }
}

void Lobby::SendAway(uint64_t session, const Farewell& farewell) {
  const Hand* hand = crew_.Find(session);
  if (hand == nullptr || !hand->joining) return crew_.SendAway(session, farewell);
  answers_.push_back({hand->joining->call, farewell.ToReply("cannot join job " + Quote(job_))});
  crew_.hands.erase(session);
}

void Lobby::SendAllAway(const Farewell& farewell) {
  while (!crew_.hands.empty()) SendAway(crew_.hands.begin()->first, farewell);
}

void Lobby::SendWaitingAway(const Farewell& farewell) {
  for (const uint64_t session : Waiting()) SendAway(session, farewell);
}

void Lobby::SetBack(std::string why, absl::Time retry_at) {
  setback_ = std::move(why);
  for (const uint64_t session : Waiting()) {
    Hand& hand = crew_.hands.at(session);
    if (hand.seated()) retry_at_ = retry_at;
    hand.worker.set_rank(-1);
  }
}

void Lobby::OnSeated() {
  setback_.clear();
  for (auto& [session, hand] : crew_.hands) {
    if (hand.seated()) hand.room.reset();
  }
}

std::optional<peer::Succession::Applicant> Lobby::Applicant(absl::Time now) const {
  if (crew_.hands.empty() || now < retry_at_) return std::nullopt;
  peer::Succession::Applicant applicant;
  for (const auto& [session, hand] : crew_.hands) {
    applicant.set_daemon(hand.worker.daemon());
    *applicant.add_workers() = hand.worker;
    *applicant.mutable_elastic() = hand.joining->elastic;
  }
  return applicant;
}

std::string Lobby::WhyWaiting() const {
  if (!record_.reachable().ok()) return std::string(record_.reachable().message());
  return setback_.empty() ? DescribeForming(record_.succession()) : setback_;
}

std::vector<uint64_t> Lobby::Waiting() const {
  std::vector<uint64_t> sessions;
  for (const auto& [session, hand] : crew_.hands) {
    if (hand.joining) sessions.push_back(session);
  }
  return sessions;
}

}  // namespace gradkv
