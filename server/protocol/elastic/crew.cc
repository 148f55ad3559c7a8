#include "server/protocol/elastic/crew.h"

#include <algorithm>
#include <utility>

#include "proto/convert.h"
#include "tensor/status.h"

namespace gradkv {

v1::Reply Farewell::ToReply(const std::string& call) const {
  v1::Reply reply;
  if (cause.ok()) return reply;
  *reply.mutable_error() = ToProto(WithContext(call, cause));
  reply.set_dismissed(dismissed);
  return reply;
}

Hand* Crew::Find(uint64_t session) {
  const auto found = hands.find(session);
  return found == hands.end() ? nullptr : &found->second;
}

void Crew::SendAway(uint64_t session, Farewell farewell) {
  if (hands.erase(session) > 0) farewells[session] = std::move(farewell);
}

void Crew::Seat(const peer::View::Host& host) {
  closed = false;
  for (auto& [session, hand] : hands) {
    if (hand.step == Hand::Step::kOpen) hand.step = Hand::Step::kFailed;
  }
  for (const peer::Worker& worker : host.workers()) {
    if (Hand* hand = Find(worker.session())) hand->worker.set_rank(worker.rank());
  }
}

Crew::Change Crew::Compare(const peer::View::Host& host) const {
  bool wanted =
      std::ranges::any_of(hands, [](const auto& entry) { return !entry.second.seated(); });
  for (const peer::Worker& seat : host.workers()) {
    if (seat.session() == 0) continue;
    const auto found = hands.find(seat.session());
    const peer::Worker* worker = found == hands.end() ? nullptr : &found->second.worker;
    if (seat.stepping() && (worker == nullptr || !worker->stepping())) return Change::kNeeded;
    wanted |= worker == nullptr || worker->stepping() != seat.stepping() ||
              worker->benched() != seat.benched() || worker->vacant() != seat.vacant();
  }
  return wanted ? Change::kWanted : Change::kNone;
}

}  // namespace gradkv
