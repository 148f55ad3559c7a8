#include "server/protocol/elastic/elastic_job.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/elastic/succession.h"
#include "server/protocol/reading.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

Farewell Stopping() { return {absl::UnavailableError("its daemon is stopping"), true}; }

bool IsSameView(const peer::View& view, uint64_t incarnation, uint64_t number) {
  return view.incarnation() == incarnation && view.number() == number;
}

}  // namespace

ElasticJob::ElasticJob(Settings settings, MemoryBudget& budget)
    : settings_(std::move(settings)), budget_(budget) {}

Actions ElasticJob::OnJoin(Application application, absl::Time now) {
  const uint64_t session = application.worker.session();
  application.worker.set_daemon(settings_.daemon);
  lobby_.Enter(std::move(application), holdings_->store, budget_, now);
  if (draining_) lobby_.SendAway(session, Stopping());
  return Settle(now);
}

Actions ElasticJob::OnCall(Call call, absl::Time now) {
  now_ = now;
  call.rank = Rank{0};
  Submit(std::make_shared<Call>(std::move(call)));
  return Settle(now);
}

Actions ElasticJob::OnRead(Call call, absl::Time now) {
  now_ = now;
  Submit(std::make_shared<Call>(std::move(call)));
  return Settle(now);
}

void ElasticJob::Submit(const CallPtr& call) {
  const Hand* hand = call->by_reader() ? nullptr : crew_.Find(call->session);
  if (current_ && (call->by_reader() || (hand != nullptr && hand->seated()))) {
    if (hand != nullptr) call->rank = Rank{hand->worker.rank()};
    return current_->OnCall(call, now_);
  }
  const auto farewell =
      call->by_reader() ? crew_.farewells.end() : crew_.farewells.find(call->session);
  if (farewell == crew_.farewells.end()) {
    return actions_.answers.push_back(
        {call->id,
         Refusal(*call, absl::UnavailableError("the job is not running on this daemon"))});
  }
  actions_.answers.push_back({call->id, farewell->second.ToReply(call->Describe())});
  if (call->verb == Verb::kClose) crew_.farewells.erase(farewell);
}

Actions ElasticJob::OnWorkerLost(uint64_t session, std::string_view why, absl::Time now) {
  if (const Hand* hand = crew_.Find(session); hand != nullptr && hand->seated()) {
    notes_.push_back(
        absl::StrCat("has lost ", view()->Describe(Rank{hand->worker.rank()}), ": ", why));
  }
  lobby_.SendAway(session, {absl::CancelledError(why)});
  crew_.farewells.erase(session);
  return Settle(now);
}

Actions ElasticJob::OnWorkerLate(uint64_t session, const absl::Status& cause, absl::Time now) {
  lobby_.SendAway(session, {cause, true});
  return Settle(now);
}

Actions ElasticJob::OnMessage(HostId from, peer::Message message, absl::Time now) {
  held_.emplace_back(from, std::move(message));
  return Settle(now);
}

void ElasticJob::DeliverHeld() {
  const peer::View& latest = record_.succession().view();
  std::erase_if(held_, [&](auto& entry) {
    auto& [from, message] = entry;
    const uint64_t incarnation = message.header().incarnation();
    const uint64_t number = message.header().view();
    if (current_ && IsSameView(view()->proto(), incarnation, number)) {
      if (Number(from) < view()->hosts().size()) current_->OnMessage(from, std::move(message));
      return true;
    }
    if (incarnation != latest.incarnation()) return current_ != nullptr;
    return number < latest.number() ||
           (number == latest.number() && !IsMember(record_.succession(), settings_.daemon));
  });
}

Actions ElasticJob::OnHostLost(const peer::View& view, HostId host, std::string_view why,
                               absl::Time now) {
  if (current_ && IsSameView(current_->view().proto(), view.incarnation(), view.number())) {
    const std::string text =
        absl::StrCat(current_->view().host(self()).daemon().host(), " lost its link to ",
                     current_->view().Describe(host), ": ", why);
    suspects_.emplace(current_->view().host(host).daemon().id(), text);
    current_->Seal();
  }
  return Settle(now);
}

Actions ElasticJob::OnTaskDone(uint64_t task, const absl::Status& status, absl::Time now) {
  current_->OnTaskDone(task, status);
  return Settle(now);
}

Actions ElasticJob::OnSurvey(absl::Time now) {
  now_ = now;
  if (survey() != nullptr) current_->OnSurvey(now);
  return Settle(now);
}

Actions ElasticJob::OnTick(absl::Time now) {
  now_ = now;
  if (current_) {
    current_->OnTick(now);
    SuspectTheAbsent();
  }
  if (current_ && !record_.reachable().ok() && now - record_.since() > settings_.progress_timeout) {
    Leave({WithContext("for " + InSeconds(settings_.progress_timeout), record_.reachable())});
  }
  return Settle(now);
}

Actions ElasticJob::OnRecord(const peer::JobRecord& record, std::span<const v1::DaemonInfo> daemons,
                             absl::Time now) {
  record_.Update(record, daemons, now);
  return Settle(now);
}

Actions ElasticJob::OnRecordUnreachable(const absl::Status& why, absl::Time now) {
  record_.Lose(why, now);
  if (!settings_.durable_record) Leave({WithContext("the job has ended", why)});
  return Settle(now);
}

Actions ElasticJob::OnDrain(absl::Time now) {
  draining_ = true;
  lobby_.SendWaitingAway(Stopping());
  return Settle(now);
}

Actions ElasticJob::OnQuit(const absl::Status& cause, absl::Time now) {
  const Farewell farewell{cause, absl::IsUnavailable(cause)};
  Leave(farewell);
  lobby_.SendAllAway(farewell);
  return Settle(now);
}

Actions ElasticJob::Settle(absl::Time now) {
  now_ = now;
  for (bool again = true; again;) {
    FollowRecord();
    AnswerJoins();
    DeliverHeld();
    if (!current_) break;
    const bool has_applicants = !record_.succession().applicants().empty();
    Take(current_->Settle(
        {.wants_change = has_applicants || leaving(), .may_commit = record_.reachable().ok()},
        now));
    AnswerJoins();
    if (current_->sealed() && !sealed_at_) sealed_at_ = now;
    again = !current_->failure().ok() && !exit_;
    if (again) OnViewFailed();
  }
  news_ |= !current_ || current_->sealed();
  return std::exchange(actions_, {});
}

void ElasticJob::Take(Actions actions) {
  std::ranges::move(actions.sends, std::back_inserter(actions_.sends));
  std::ranges::move(actions.answers, std::back_inserter(actions_.answers));
  std::ranges::move(actions.tasks, std::back_inserter(actions_.tasks));
}

void ElasticJob::FollowRecord() {
  const peer::Succession& succession = record_.succession();
  const peer::View& latest = succession.view();
  const bool member = IsMember(succession, settings_.daemon);
  std::vector<CallPtr> calls;
  if (current_ && !exit_) {
    const peer::View& own = view()->proto();
    const bool same_run = latest.incarnation() == own.incarnation();
    if (same_run && succession.has_ending()) {
      Leave(FarewellFor(FromProto(succession.ending())));
    } else if (!same_run || !member || latest.number() > own.number() + 1) {
      evicted_ = !view()->host(self()).leaving();
      const std::string why =
          "the job has gone on without this daemon: " + WhyEvicted(succession, settings_.daemon);
      Leave(evicted_ ? Farewell{absl::UnavailableError(why), true} : Farewell{});
    } else if (latest.number() > own.number()) {
      current_->Seal();
      current_->Conclude(latest.step());
      if (current_->busy() || !current_->failure().ok()) return;
      calls = Retire();
    } else if (IsSealed(succession)) {
      current_->Seal();
    }
  }
  if (exit_ && !current_->busy()) Disband();
  if (parting_ && (!member || latest.incarnation() != parting_->incarnation)) parting_.reset();
  if (!current_ && member && !parting_ && !succession.has_ending()) Adopt(calls);
}

// A daemon that joins and has no room for the job only fails its own workers.
void ElasticJob::OnViewFailed() {
  const absl::Status failure = current_->failure();
  const bool in_handover = view()->host(self()).newcomer() && !current_->settled();
  const bool in_first_step =
      !holdings_->has_stepped && holdings_->committed > 0 && self() != HostId{0};
  if (absl::IsResourceExhausted(failure) && view()->proto().begun() &&
      (in_handover || in_first_step)) {
    return Leave({failure});
  }
  Leave(FarewellFor(failure), failure);
}

void ElasticJob::Leave(Farewell farewell, absl::Status failure) {
  if (!current_ || exit_) return;
  current_->Seal();
  notes_.push_back(farewell.cause.ok()
                       ? "is over on this daemon"
                       : absl::StrCat("ends on this daemon: ", farewell.cause.message()));
  parting_ = {view()->proto().incarnation(), std::string(farewell.cause.message()),
              std::move(failure)};
  exit_ = std::move(farewell);
}

// Workers that come back to a job that has lost its state start it anew, from its checkpoint.
Farewell ElasticJob::FarewellFor(const absl::Status& ending) const {
  const bool restarts = absl::IsDataLoss(ending) && view()->proto().begun() &&
                        !view()->proto().elastic().checkpoint().empty();
  return {WithContext("the job has ended", ending), draining_ || restarts};
}

std::vector<CallPtr> ElasticJob::Retire() {
  Take(current_->Settle({}, now_));
  std::vector<CallPtr> calls = current_->TakeCalls();
  current_.reset();
  suspects_.clear();
  sealed_at_.reset();
  return calls;
}

void ElasticJob::Disband() {
  Farewell farewell = *std::exchange(exit_, std::nullopt);
  const bool finished = farewell.cause.ok() && current_->serving();
  const std::vector<CallPtr> calls = Retire();
  if (std::exchange(evicted_, false)) {
    lobby_.SetBack(std::string(farewell.cause.message()), now_ + settings_.liveness_timeout / 2);
  }
  if (farewell.cause.ok()) farewell = {absl::UnavailableError("the job has ended"), true};
  for (auto entry = crew_.hands.begin(); entry != crew_.hands.end();) {
    if (const auto& [session, hand] = *entry++; hand.seated()) lobby_.SendAway(session, farewell);
  }
  for (const CallPtr& call : calls) {
    if (call->by_reader() && finished && IsLocalRead(holdings_->store, *call)) {
      actions_.answers.push_back({call->id, Read(holdings_->store, *call)});
    } else if (call->by_reader()) {
      actions_.answers.push_back({call->id, Refusal(*call, farewell.cause)});
    } else {
      Submit(call);
    }
  }
  holdings_ = std::make_unique<Holdings>();
  last_worker_at_ = absl::InfinitePast();
}

void ElasticJob::Adopt(const std::vector<CallPtr>& calls) {
  absl::StatusOr<View> view = View::Parse(record_.succession().view());
  if (!view.ok()) {
    parting_ = {record_.succession().view().incarnation(), "", view.status()};
    lobby_.SendAllAway({view.status()});
    for (const CallPtr& call : calls) Submit(call);
    return;
  }
  const HostId self = *view->FindDaemon(settings_.daemon);
  const peer::View& proto = view->proto();
  if (!proto.begun()) holdings_ = std::make_unique<Holdings>();
  holdings_->committed = proto.step();
  if (view->worker(Rank{0}).informed()) holdings_->worker_state.reset();
  crew_.Seat(view->host(self));
  lobby_.OnSeated();
  if (view->host(self).leaving() && draining_) lobby_.SendAllAway(Stopping());
  if (last_worker_at_ == absl::InfinitePast()) last_worker_at_ = now_;

  const Headcount count(*view);
  notes_.push_back(absl::StrCat("has view ", proto.number(), " (steps committed: ", proto.step(),
                                ", daemons: ", view->hosts().size(),
                                ", workers in steps: ", count.stepping, ")"));
  for (const peer::Succession::Eviction& gone : record_.succession().last_evicted()) {
    notes_.push_back("has evicted a daemon: " + gone.why());
  }
  current_ = std::make_unique<ViewProtocol>(*std::move(view), self, *holdings_, crew_, budget_,
                                            settings_.progress_timeout, settings_.data_dir);
  if (IsSealed(record_.succession())) current_->Seal();
  for (const CallPtr& call : calls) Submit(call);
}

void ElasticJob::AnswerJoins() {
  if (!crew_.hands.empty()) last_worker_at_ = now_;
  if (current_ && current_->serving() && !exit_) lobby_.LetIn(*view(), *holdings_->progress);
  lobby_.TurnAwayUnfit(now_);
}

// A daemon that is out of touch with the record holds up every step, though its links are sound.
void ElasticJob::SuspectTheAbsent() {
  for (const auto& [daemon, since] : record_.absent()) {
    const std::optional<HostId> host = view()->FindDaemon(daemon);
    if (!host || host == self() || now_ - since < settings_.liveness_timeout) continue;
    suspects_.emplace(daemon, view()->Describe(*host) + " is out of touch with the cluster");
    current_->Seal();
  }
}

bool ElasticJob::leaving() const {
  return draining_ || (crew_.hands.empty() && now_ - last_worker_at_ > settings_.progress_timeout);
}

peer::Succession::Report ElasticJob::Report() const {
  peer::Succession::Report report;
  report.set_daemon(settings_.daemon);
  for (const auto& [session, hand] : crew_.hands) {
    if (!draining_) *report.add_workers() = hand.worker;
  }
  report.set_committed(holdings_->committed);
  report.set_ready(current_->ready());
  report.set_settled(current_->settled());
  report.set_leaving(leaving());
  report.set_closed(crew_.closed);
  report.set_has_state(holdings_->progress && holdings_->progress->has_state());
  for (const auto& [daemon, why] : suspects_) {
    peer::Succession::Eviction& suspect = *report.add_suspects();
    suspect.set_daemon(daemon);
    suspect.set_why(why);
  }
  return report;
}

peer::JobRecord ElasticJob::Amend(absl::Time time_of_day) const {
  const peer::Succession& succession = record_.succession();
  const auto waited = [this](absl::Time since) {
    return absl::FDivDuration(now_ - std::max(since, record_.since()), settings_.liveness_timeout);
  };
  Testimony testimony{.daemon = settings_.daemon, .chunk_bytes = settings_.chunk_bytes};
  if (parting_) {
    testimony.resignation = parting_->why;
    testimony.failure = parting_->failure;
  } else if (succession.has_ending()) {
    testimony.resignation = "";
  } else if (current_ && sealed_at_ && !exit_ &&
             succession.view().number() == view()->proto().number()) {
    testimony.report = Report();
    testimony.waited = waited(*sealed_at_);
    testimony.has_hub = view()->has_hub();
  } else if (!current_ && !record_.orphaned_at()) {
    testimony.applicant = lobby_.Applicant(now_);
  } else if (!current_ && !crew_.hands.empty()) {
    // The daemons may only have been out of touch with a durable record, as this one was.
    testimony.waited = settings_.durable_record ? waited(*record_.orphaned_at()) : 1;
  }
  return gradkv::Amend(record_.record(), record_.live(), testimony, time_of_day);
}

bool ElasticJob::needs_ticks() const {
  return lobby_.has_waiting() ||
         (current_ && (current_->needs_ticks() || crew_.hands.empty() ||
                       !record_.reachable().ok() || !record_.absent().empty()));
}

bool ElasticJob::idle() const {
  return !current_ && crew_.hands.empty() && !Mentions(record_.succession(), settings_.daemon);
}

v1::JobStatus ElasticJob::Describe() const {
  v1::JobStatus status;
  status.set_name(settings_.name);
  status.set_elastic(true);
  status.set_state(current_ ? v1::JobStatus::STATE_RUNNING : v1::JobStatus::STATE_FORMING);
  status.set_detail(current_ && record_.reachable().ok() ? current_->DescribeWait()
                                                         : lobby_.WhyWaiting());
  if (!current_) return status;
  for (const HostId host : view()->hosts()) {
    for (const peer::Worker& worker : view()->host(host).workers()) {
      if (worker.session() == 0) continue;
      status.set_world_size(status.world_size() + 1);
      if (host == self()) status.add_local_ranks(worker.rank());
    }
  }
  status.set_owned_share(view()->host(self()).share());
  status.set_keys(holdings_->store.size());
  status.set_view(view()->proto().number());
  status.set_steps(holdings_->committed);
  return status;
}

}  // namespace gradkv
