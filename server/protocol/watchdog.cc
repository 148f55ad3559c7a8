#include "server/protocol/watchdog.h"

#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/protocol/hub.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

// For an inquiry that only looks for ranks that have closed. No call has this id.
constexpr uint64_t kNoSerial = 0;

}  // namespace

Watchdog::Watchdog(Context& context, IsAbsent is_absent, absl::Duration transfer_timeout)
    : context_(context), is_absent_(std::move(is_absent)), transfer_timeout_(transfer_timeout) {}

void Watchdog::Note(const Call& call, absl::Time now) {
  // Data loaders fetch batches ahead, so that says nothing about where a worker is.
  if (call.verb != Verb::kGetBatch) last_calls_[call.rank] = {call.verb, call.name, now};
}

void Watchdog::OnWaiting(const Call& call) {
  for (const HostId host : context_.departures().deserted_hosts()) {
    Ask(host, *call.round, kNoSerial);
  }
}

void Watchdog::OnDeserted(HostId host) {
  std::set<RoundId> asked;
  for (const CallPtr& call :
       context_.calls().Select([](const Call& call) { return !!call.round; })) {
    if (asked.insert(*call->round).second) Ask(host, *call->round, kNoSerial);
  }
}

void Watchdog::OnOverdue(Call& call, const RoundId& awaited) {
  call.deadline = absl::InfiniteFuture();  // A host that does not answer is lost soon enough.
  inquiries_[call.id] = {awaited.name, context_.view().worker_hosts().size()};
  for (const HostId host : context_.view().worker_hosts()) Ask(host, awaited, call.id);
}

void Watchdog::Ask(HostId host, const RoundId& id, uint64_t serial) {
  peer::Message message = context_.NewMessage(id);
  message.mutable_inquiry()->set_serial(serial);
  SendByWayOfHub(context_, host, std::move(message));
}

void Watchdog::OnInquiry(HostId from, const peer::Message& message, absl::Time now) {
  const RoundId id = RoundId::Of(message.header());
  peer::Message answer = context_.NewMessage(id);
  answer.mutable_absentees()->set_serial(message.inquiry().serial());
  for (const Rank rank : context_.local_ranks()) {
    if (context_.departures().left(rank) || !is_absent_(id, rank)) continue;
    peer::Absentees::Absentee& absentee = *answer.mutable_absentees()->add_ranks();
    absentee.set_rank(Number(rank));
    absentee.set_closed(context_.departures().closed(rank));
    if (const auto found = last_calls_.find(rank); found != last_calls_.end()) {
      const LastCall& last = found->second;
      absentee.set_last_call(
          absl::StrCat(Name(last.verb), last.name.empty() ? "" : " " + Quote(last.name)));
      absentee.set_seconds_since(absl::ToDoubleSeconds(now - last.time));
    }
  }
  SendByWayOfHub(context_, from, std::move(answer));
}

void Watchdog::OnAbsentees(HostId from, const peer::Message& message, absl::Time now) {
  const auto found = inquiries_.find(message.absentees().serial());
  for (const peer::Absentees::Absentee& absentee : message.absentees().ranks()) {
    const Rank rank{absentee.rank()};
    if (!context_.view().Contains(rank)) return context_.FailOnMalformed(from, "list of ranks");
    if (absentee.closed()) {
      return context_.Fail(absl::AbortedError(
          absl::StrCat(context_.view().Describe(rank), " closed without coming to round ",
                       message.header().round(), " of ", Quote(message.header().name()),
                       "; a worker that finishes early must leave before it closes")));
    }
    if (found != inquiries_.end()) found->second.absentees[rank] = absentee;
  }
  if (found == inquiries_.end() || --found->second.answers_missing > 0) return;
  const auto inquiry = inquiries_.extract(found);
  if (const CallPtr call = context_.calls().Find(inquiry.key())) {
    Conclude(*call, inquiry.mapped(), now);
  }
}

void Watchdog::Dismiss(Call& call, const Inquiry& inquiry, const std::string& why, absl::Time now) {
  for (const auto& [rank, absentee] : inquiry.absentees) {
    peer::Message message = context_.NewMessage();
    message.mutable_dismissal()->set_rank(Number(rank));
    message.mutable_dismissal()->set_why(absl::StrCat(call.Describe(), ": ", why));
    context_.Send(context_.view().HostOf(rank), std::move(message));
  }
  call.overdue = true;
  call.deadline = now + transfer_timeout_;
}

void Watchdog::Conclude(Call& call, const Inquiry& inquiry, absl::Time now) {
  std::string why;
  if (!inquiry.absentees.empty()) {
    const auto& [rank, absentee] = *inquiry.absentees.begin();
    std::string missing(call.verb == Verb::kPull ? "push" : Name(call.verb));
    if (inquiry.name != call.name) missing = "push of its group's " + Quote(inquiry.name);
    why = absl::StrCat("no ", missing, " from ", context_.view().Describe(rank), " in ",
                       InSeconds(call.timeout), "; ");
    if (absentee.last_call().empty()) {
      absl::StrAppend(&why, "it has made no call yet");
    } else {
      absl::StrAppend(&why, "its last call was ", absentee.last_call(), ", ",
                      InSeconds(absl::Seconds(absentee.seconds_since())), " ago");
    }
    std::vector<Rank> others;
    for (const auto& [other, unused] : inquiry.absentees) {
      if (other != rank) others.push_back(other);
    }
    if (!others.empty()) absl::StrAppend(&why, "; also missing: ", ListRanks(others));
    // If that does not help, the workers are waiting for one another.
    if (context_.view().elastic() && !call.overdue) return Dismiss(call, inquiry, why, now);
  } else if (call.verb == Verb::kNextStep) {
    call.deadline = now + call.timeout;  // The leader's daemon is writing a checkpoint.
    return;
  } else if (call.overdue) {
    why = absl::StrCat("all workers came, but their data has not arrived in ",
                       InSeconds(transfer_timeout_), " more");
  } else {
    call.overdue = true;
    call.deadline = now + transfer_timeout_;
    return;
  }
  context_.Fail(WithContext(call.Describe(), absl::DeadlineExceededError(why)));
}

}  // namespace gradkv
