#include "server/protocol/survey.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "server/protocol/hub.h"

namespace gradkv {
namespace {

constexpr absl::Duration kShortestWait = absl::Milliseconds(100);
constexpr size_t kMostWaits = 8;

}  // namespace

void Survey::Begin(absl::Time now) {
  questions_.clear();
  if (!context_.failure().ok()) return;
  std::map<std::string, uint64_t> serials;
  for (const CallPtr& call : context_.calls().Select(
           [now](const Call& call) { return call.arrival <= now - kShortestWait; })) {
    std::string text = call->Describe();
    if (!serials.contains(text)) {
      if (serials.size() == kMostWaits) continue;
      const uint64_t serial = serials[text] = next_serial_++;
      Question& question = questions_[serial];
      question.wait.set_call(text);
      question.wait.set_seconds(absl::ToDoubleSeconds(now - call->arrival));
      Ask(*call, question, serial);
    }
    auto& ranks = *questions_[serials[text]].wait.mutable_ranks();
    if (std::ranges::count(ranks, Number(call->rank)) == 0) ranks.Add(Number(call->rank));
  }
}

void Survey::Ask(const Call& call, Question& question, uint64_t serial) {
  if (!call.round) {
    const std::optional<Rank> supplier = context_.departures().Supplier();
    if (call.verb == Verb::kInit && !call.by_reader() && supplier && *supplier != call.rank) {
      AddAbsentee(*supplier, question.wait);
    }
    return;
  }
  peer::Message message = context_.NewMessage(keys_.Awaited(*call.round).value_or(*call.round));
  message.mutable_inquiry()->set_serial(serial);
  for (const HostId host : context_.view().worker_hosts()) {
    question.unanswered.insert(host);
    SendByWayOfHub(context_, host, message);
  }
}

void Survey::AddAbsentee(Rank rank, v1::Wait& wait) const {
  v1::Wait::Absentee& absentee = *wait.add_absentees();
  absentee.set_rank(Number(rank));
  absentee.set_host(context_.view().host(context_.view().HostOf(rank)).daemon().host());
}

bool Survey::OnAbsentees(HostId from, const peer::Absentees& answer) {
  const auto found = questions_.find(answer.serial());
  if (found == questions_.end()) return answer.serial() >= kFirstSerial;
  Question& question = found->second;
  question.unanswered.erase(from);
  for (const peer::Absentees::Absentee& absentee : answer.ranks()) {
    if (!context_.view().Contains(Rank{absentee.rank()})) continue;
    AddAbsentee(Rank{absentee.rank()}, question.wait);
    v1::Wait::Absentee& added = *question.wait.mutable_absentees()->rbegin();
    added.set_last_call(absentee.last_call());
    added.set_seconds_since(absentee.seconds_since());
  }
  return true;
}

bool Survey::complete() const {
  return std::ranges::all_of(questions_,
                             [](const auto& entry) { return entry.second.unanswered.empty(); });
}

google::protobuf::RepeatedPtrField<v1::Wait> Survey::Findings() const {
  google::protobuf::RepeatedPtrField<v1::Wait> waits;
  for (const auto& [serial, question] : questions_) {
    v1::Wait& wait = *waits.Add() = question.wait;
    std::ranges::sort(*wait.mutable_ranks());
    std::ranges::sort(*wait.mutable_absentees(), {}, &v1::Wait::Absentee::rank);
    for (const HostId host : question.unanswered) {
      wait.add_silent_hosts(context_.view().host(host).daemon().host());
    }
  }
  return waits;
}

}  // namespace gradkv
