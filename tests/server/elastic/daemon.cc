#include "tests/server/elastic/daemon.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/version.h"
#include "server/protocol/elastic/succession.h"
#include "server/protocol/hub.h"
#include "tests/server/calls.h"
#include "tests/server/elastic/cluster.h"

namespace gradkv::sim {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);

v1::DaemonInfo InfoOf(int host, uint64_t id) {
  v1::DaemonInfo info;
  info.set_id(id);
  info.set_protocol(kProtocol);
  info.set_host(absl::StrCat("h", host));
  info.set_address(absl::StrCat("h", host, ":7070"));
  return info;
}

}  // namespace

Daemon::Daemon(Cluster& cluster, int host, uint64_t id)
    : cluster_(cluster),
      agenda_(cluster.agenda()),
      host_(host),
      id_(id),
      process_(agenda_),
      budget_(size_t{1} << 30, InfoOf(host, id).host()),
      record_(cluster.store(), process_, InfoOf(host, id),
              [this](const RecordStore::State* state) { OnState(state); }) {}

void Daemon::OnJoin(Application application, Answer answer) {
  application.call = ++last_call_;
  application.worker.set_daemon(id_);
  answers_[application.call] = {application.worker.session(), std::move(answer)};
  sessions_.insert(application.worker.session());
  StartJob();
  Handle([&](ElasticJob& job, absl::Time now) { return job.OnJoin(std::move(application), now); });
}

void Daemon::OnCall(Call call, Answer answer) {
  call.id = ++last_call_;
  answers_[call.id] = {call.session, std::move(answer)};
  if (call.is_departure()) cluster_.observer().OnFarewell(*this, call.session);
  Handle([&](ElasticJob& job, absl::Time now) { return job.OnCall(std::move(call), now); });
}

void Daemon::OnSessionEnd(uint64_t session) {
  cluster_.observer().OnFarewell(*this, session);
  if (sessions_.erase(session) == 0) return;
  Handle([&](ElasticJob& job, absl::Time now) { return job.OnWorkerLost(session, "gone", now); });
}

void Daemon::Kill() {
  cluster_.Trace(*this, "exits");
  process_.Kill();
  for (auto& [place, link] : std::exchange(links_, {})) link.second->Close();
  tasks_.clear();
  job_.reset();
  answers_.clear();
  record_.Review();
  cluster_.Review();
}

void Daemon::SetFrozen(bool frozen) {
  cluster_.Trace(*this, frozen ? "freezes" : "thaws");
  process_.SetFrozen(frozen);
  record_.Review();
  cluster_.Review();
}

void Daemon::Drain() {
  process_.Soon([this] {
    cluster_.Trace(*this, "drains");
    if (std::exchange(draining_, true)) return;
    if (!job_) return Kill();
    Handle([](ElasticJob& job, absl::Time now) { return job.OnDrain(now); });
  });
}

void Daemon::BreakLinkTo(const Daemon& other) {
  for (const auto& [place, link] : links_) {
    if (link.first == &other) link.second->Break();
  }
}

void Daemon::ReviewLinks() {
  for (const auto& [place, link] : links_) link.second->Review();
}

void Daemon::StartJob() {
  if (job_) return;
  job_ = std::make_unique<ElasticJob>(cluster_.SettingsFor(id_), budget_);
  TellOfRecord();
}

void Daemon::Handle(absl::FunctionRef<Actions(ElasticJob&, absl::Time)> event) {
  if (!job_) return;
  Actions actions = event(*job_, agenda_.now());
  for (const std::string& note : job_->TakeNotes()) cluster_.Trace(*this, note);
  OpenLinks();
  Perform(std::move(actions));
  if (job_->TakeNews()) {
    for (const HostId place : job_->HostsInDoubt()) LinkTo(place).Watch();
    wants_to_write_ = true;
  }
  WriteRecord();
  if (job_->needs_ticks()) TickSoon();
  if (job_->drained()) process_.Soon([this] { RetireIfIdle(); });
}

void Daemon::OpenLinks() {
  std::pair<uint64_t, uint64_t> current;
  if (view() != nullptr) current = {view()->proto().incarnation(), view()->proto().number()};
  if (std::exchange(linked_, current) == current) return;
  for (auto& [place, link] : std::exchange(links_, {})) link.second->Close();
  for (auto& [from, message] : std::exchange(echoes_, {})) {
    process_.Soon([this, from, message] {
      if (job_) OnMessage(from, message);
    });
  }
  if (view() == nullptr) return;
  for (const HostId place : WatchedBy(*view(), job_->self())) LinkTo(place).Watch();
}

Link& Daemon::LinkTo(HostId place) {
  if (const auto found = links_.find(place); found != links_.end()) return *found->second.second;
  Daemon* other = &cluster_.Find(view()->host(place).daemon().id());
  const auto lost = [this, proto = std::make_shared<const peer::View>(view()->proto()), place] {
    Handle([&](ElasticJob& job, absl::Time now) {
      return job.OnHostLost(*proto, place, "the link broke", now);
    });
  };
  const auto link = std::make_shared<Link>(
      agenda_, Link::Ends{process_, other->process_,
                          [this, other] { return cluster_.IsCut(host_, other->host_); },
                          [this, other](const peer::Message& message) {
                            return cluster_.IsHeld(host_, other->host_, message);
                          },
                          [other, self = job_->self()](peer::Message sent) {
                            other->OnMessage(self, std::move(sent));
                          },
                          lost});
  links_[place] = {other, link};
  link->Review();
  return *link;
}

size_t Daemon::watched_links() const {
  return std::ranges::count_if(links_,
                               [](const auto& entry) { return entry.second.second->watched(); });
}

void Daemon::TurnAwayLinks() {
  cluster_.observer().OnLinksRefused(*this);
  for (Daemon& other : cluster_.daemons()) other.BreakLinkTo(*this);
}

void Daemon::OnMessage(HostId from, peer::Message message) {
  if (!job_) return TurnAwayLinks();
  const std::pair named(message.header().incarnation(), message.header().view());
  if (named == linked_ && agenda_.OneIn(64)) echoes_.emplace_back(from, message);
  cluster_.observer().OnMessage(*this, message);
  Handle([&](ElasticJob& job, absl::Time now) {
    return job.OnMessage(from, std::move(message), now);
  });
}

void Daemon::Perform(Actions actions) {
  for (Actions::Send& send : actions.sends) {
    const peer::Header& header = send.message.header();
    if (std::pair(header.incarnation(), header.view()) != linked_) continue;
    if (!send.message.has_partial() && !send.message.has_total()) ++messages_sent_;
    LinkTo(send.to).Send(std::move(send.message));
  }
  for (Actions::Task& task : actions.tasks) {
    const uint64_t id = task.id;
    if (!tasks_.emplace(id, std::move(task)).second) cluster_.Flag("two tasks have one id");
    process_.Soon([this, id] {
      RunTask(tasks_.extract(id).mapped());
      Handle([id](ElasticJob& job, absl::Time now) { return job.OnTaskDone(id, {}, now); });
    });
  }
  for (Actions::Answer& answer : actions.answers) {
    const auto entry = answers_.extract(answer.call);
    if (entry.empty()) return cluster_.Flag("a call was answered twice");
    const auto& [session, deliver] = entry.mapped();
    cluster_.observer().OnAnswer(*this, session, answer.reply);
    deliver(std::move(answer.reply));
  }
}

void Daemon::OnState(const RecordStore::State* state) {
  if (state == nullptr) cluster_.Trace(*this, "cannot reach the record");
  state_ = state != nullptr ? std::optional(*state) : std::nullopt;
  wants_to_write_ = true;
  TellOfRecord();
  if (state_ && Mentions(state_->record.elastic(), id_)) StartJob();
  WriteRecord();
}

void Daemon::TellOfRecord() {
  Handle([this](ElasticJob& job, absl::Time now) {
    return state_ ? job.OnRecord(state_->record, state_->daemons, now)
                  : job.OnRecordUnreachable(absl::UnavailableError("cannot reach the record"), now);
  });
}

void Daemon::WriteRecord() {
  if (!state_ || !record_.can_swap() || !std::exchange(wants_to_write_, false)) return;
  peer::JobRecord amended =
      job_ ? job_->Amend(agenda_.now())
           : Amend(state_->record, ById(state_->daemons), {.daemon = id_}, agenda_.now());
  if (amended.SerializeAsString() != state_->record.SerializeAsString()) {
    record_.Swap(std::move(amended));
  }
}

void Daemon::TickSoon() {
  if (std::exchange(ticking_, true)) return;
  process_.After(kTick, [this] {
    ticking_ = false;
    Handle([](ElasticJob& job, absl::Time now) { return job.OnTick(now); });
  });
}

void Daemon::RetireIfIdle() {
  if (!job_ || !job_->drained()) return;
  if (job_->idle() && (!answers_.empty() || !tasks_.empty()))
    cluster_.Flag("an idle job has calls or tasks open");
  if (draining_) return Kill();
  if (!job_->idle() || !sessions_.empty()) return;
  job_.reset();
  TurnAwayLinks();
}

}  // namespace gradkv::sim
