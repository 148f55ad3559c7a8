#include "server/daemon.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/fixed_seat.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr size_t kEndingsRemembered = 1024;

// The last thing of a job to go, so it also returns the job's freed heap to the system.
std::shared_ptr<Store> NewStore() {
  return {new Store, [](const Store* store) {
            delete store;
            malloc_trim(0);
          }};
}

}  // namespace

Daemon::Daemon(const Machinery& machinery, Membership& membership, v1::DaemonInfo self,
               size_t chunk_bytes, size_t most_jobs)
    : machinery_(machinery),
      membership_(membership),
      self_(std::move(self)),
      most_jobs_(most_jobs),
      registrar_(machinery.loop, membership, self_, chunk_bytes,
                 {.on_record = [this](const peer::JobRecord& record) { Observe(record); },
                  .on_change = [this] { elastic_.OnClusterChanged(); },
                  .amend_elastic = [this](const auto& record) { return elastic_.Amend(record); }}),
      elastic_(machinery, registrar_,
               {.daemon = self_.id(),
                .chunk_bytes = chunk_bytes,
                .liveness_timeout = machinery.liveness_timeout,
                .progress_timeout = machinery.progress_timeout,
                .data_dir = machinery.data_dir,
                .durable_record = membership.durable()},
               [this] { CheckIdle(); }) {}

absl::Status Daemon::CheckRoomFor(const std::string& job) const {
  std::set<std::string> names = elastic_.occupied();
  for (const auto& [session, joining] : joining_) names.insert(joining.job);
  for (const auto& [name, kept] : kept_) names.insert(name);
  for (const auto& [id, run] : running_) {
    // A job whose workers here have closed may take a moment to end, which they cannot wait for.
    const auto connected = [&run](Rank rank) { return run->IsConnected(rank); };
    const std::span<const Rank> ranks = run->view().RanksOn(run->self());
    if (run->view().proto().keep() ? !ranks.empty() : std::ranges::any_of(ranks, connected)) {
      names.insert(id.first);
    }
  }
  if (names.size() < most_jobs_ || names.contains(job)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the daemon on ", self_.host(), " has ", names.size(),
                   " jobs, and allows no more; drop kept ones, or raise its --max-jobs"));
}

std::shared_ptr<Seat> Daemon::Join(const std::string& job, peer::Worker worker,
                                   absl::Duration timeout, Answer joined) {
  const uint64_t session = ++last_session_;
  const Rank rank{worker.rank()};
  const auto seat =
      std::make_shared<FixedSeat>(rank, [this, job, session] { CancelJoin(job, session); });
  Joined admit = [seat, rank, job,
                  joined = std::move(joined)](absl::StatusOr<std::shared_ptr<Job>> run) mutable {
    v1::Reply reply;
    if (run.ok()) {
      seat->SeatIn(*std::move(run));
    } else {
      *reply.mutable_error() =
          ToProto(WithContext(absl::StrCat(rank, " cannot join job ", Quote(job)), run.status()));
    }
    std::move(joined)(std::move(reply));
  };
  absl::Status refusal = stopped_;
  if (const auto running = NewestRunning(job); running && running->IsConnected(rank)) {
    refusal =
        absl::AlreadyExistsError(absl::StrCat("it is running, and another worker is ", rank,
                                              "; check RANK, or give each run its own GRADKV_JOB"));
  }
  if (!refusal.ok()) {
    std::move(admit)(refusal);
    return seat;
  }
  worker.set_daemon(self_.id());
  worker.set_session(session);
  joining_[session] = {job, std::move(admit)};
  registrar_.Enlist(job, std::move(worker), timeout, [this, session](const absl::Status& why) {
    std::move(joining_.extract(session).mapped().joined)(why);
    CheckIdle();
  });
  return seat;
}

std::shared_ptr<Seat> Daemon::JoinElastic(const std::string& job, Application application,
                                          Answer joined) {
  application.worker.set_session(++last_session_);
  return elastic_.FindOrStart(job)->Join(std::move(application), std::move(joined));
}

void Daemon::CancelJoin(const std::string& job, uint64_t session) {
  if (joining_.erase(session) > 0) registrar_.Withdraw(job, session);
  CheckIdle();
}

// A helper, and a daemon that this reaches late, starts the run when a link brings the view.
void Daemon::Observe(const peer::JobRecord& record) {
  const bool ours = std::ranges::any_of(record.holders(), [&](const auto& holder) {
    return holder.daemon() == self_.id() && holder.running() &&
           holder.incarnation() == record.view().incarnation();
  });
  if (ours) FindOrStart(record.view()).IgnoreError();

  if (const auto kept = kept_.find(record.name());
      kept != kept_.end() && IsObsolete(record, kept->second->incarnation())) {
    spdlog::info("job {} is no longer kept", Quote(record.name()));
    kept_.erase(kept);
    PublishHolding(record.name());
  }
}

// Null for a run that has finished, and its failure for one that has failed.
absl::StatusOr<std::shared_ptr<Job>> Daemon::FindOrStart(const peer::View& proto) {
  const RunId id(proto.job(), proto.incarnation());
  if (const auto found = running_.find(id); found != running_.end()) return found->second;
  if (const auto found = endings_.find(id); found != endings_.end()) {
    GRADKV_RETURN_IF_ERROR(found->second);
    return nullptr;
  }
  GRADKV_ASSIGN_OR_RETURN(View view, View::Parse(proto));
  const std::optional<HostId> self = view.FindDaemon(self_.id());
  if (!self) return absl::NotFoundError("this daemon is not in the view");

  std::shared_ptr<Store> store;
  std::shared_ptr<Job> afterlife;
  const bool inherits = proto.inherits() != 0 && !view.RanksOn(*self).empty();
  if (const auto kept = kept_.find(proto.job());
      inherits && kept != kept_.end() && kept->second->incarnation() == proto.inherits()) {
    store = kept->second->store();
    afterlife = kept->second->afterlife();
    kept_.erase(kept);
  }
  spdlog::info("job {} starts: {} workers on {} daemons, {} of them here", Quote(proto.job()),
               view.world_size(), view.hosts().size(), view.RanksOn(*self).size());
  auto job = std::make_shared<Job>(machinery_, std::move(view), *self, store ? store : NewStore(),
                                   [this, id] { OnJobChanged(id); });
  running_[id] = job;
  if (!stopped_.ok()) {
    job->Fail(stopped_);
  } else if (inherits && !store) {
    job->Fail(absl::AbortedError(absl::StrCat("its kept keys were dropped on ", self_.host())));
  } else {
    afterlife ? job->StartAfter(*afterlife) : job->Start();
  }
  Admit(job, *self);
  PublishHolding(proto.job());
  ResumeEarlyLinks(id);
  return job;
}

void Daemon::Admit(const std::shared_ptr<Job>& job, HostId self) {
  for (const peer::Worker& worker : job->view().host(self).workers()) {
    if (const auto joined = joining_.extract(worker.session()); !joined.empty()) {
      registrar_.Withdraw(job->view().proto().job(), worker.session());
      std::move(joined.mapped().joined)(job);
    } else {
      job->OnWorkerLost(Rank{worker.rank()}, "it went away as the job was starting");
    }
  }
}

void Daemon::OnJobChanged(const RunId& id) {
  if (const auto found = running_.find(id); found != running_.end() && found->second->over()) {
    Retire(id, running_.extract(found).mapped());
  }
  std::erase_if(retired_, [](const auto& entry) { return entry.second.expired(); });
  CheckIdle();
}

void Daemon::Retire(const RunId& id, const std::shared_ptr<Job>& job) {
  const auto& [name, incarnation] = id;
  if (job->failure().ok()) {
    spdlog::info("job {} has finished", Quote(name));
  } else {
    spdlog::warn("job {} has failed: {}", Quote(name), job->failure().message());
  }
  retired_[id] = job;
  endings_[id] = job->failure();
  ending_order_.push_back(id);
  if (ending_order_.size() > kEndingsRemembered) {
    endings_.erase(ending_order_.front());
    ending_order_.pop_front();
  }
  if (job->view().proto().keep() && !job->is_helper()) {
    kept_[name] =
        std::make_unique<KeptRun>(machinery_, *job, [this, name = name] { PublishHolding(name); });
  }
  PublishHolding(name);
}

void Daemon::PublishHolding(const std::string& name) {
  std::vector<peer::JobRecord::Holder> holding;
  for (const auto& [id, job] : running_) {
    if (id.first != name || job->is_helper()) continue;
    holding.emplace_back().set_incarnation(id.second);
    holding.back().set_running(true);
  }
  if (const auto kept = kept_.find(name); kept != kept_.end()) {
    holding.push_back(kept->second->Holding());
  }
  for (peer::JobRecord::Holder& holder : holding) holder.set_daemon(self_.id());
  registrar_.SetHolding(name, std::move(holding));
}

std::shared_ptr<Job> Daemon::NewestRunning(const std::string& name) const {
  std::shared_ptr<Job> newest;
  for (const auto& [id, job] : running_) {
    if (id.first == name && !job->is_helper()) newest = job;
  }
  return newest;
}

void Daemon::Read(const std::string& job, Call call, Answer answer) {
  if (const auto run = elastic_.Find(job); run && run->job().view() != nullptr) {
    return run->Read(std::move(call), std::move(answer));
  }
  if (const std::shared_ptr<Job> running = NewestRunning(job)) {
    if (running->takes_readers()) return running->Submit(std::move(call), std::move(answer));
    return running->WhenOver(
        [this, job, call = std::move(call), answer = std::move(answer)]() mutable {
          Read(job, std::move(call), std::move(answer));
        });
  }
  if (!stopped_.ok()) return std::move(answer)(Refusal(call, stopped_));
  if (const auto kept = kept_.find(job); kept != kept_.end()) {
    return kept->second->Submit(std::move(call), std::move(answer));
  }
  for (const auto& [id, weak] : std::views::reverse(retired_)) {
    const std::shared_ptr<Job> failed = id.first == job ? weak.lock() : nullptr;
    if (failed && !failed->failure().ok() && !failed->is_helper()) {
      return failed->Submit(std::move(call), std::move(answer));
    }
  }
  if (const std::optional<v1::DaemonInfo> holder = registrar_.FindHolder(job)) {
    return relays_.Pass(*holder, job, std::move(call), std::move(answer));
  }
  std::move(answer)(
      Refusal(call, absl::NotFoundError(absl::StrCat(
                        "the daemon on ", self_.host(), " finds no keys of job ", Quote(job),
                        ": the job has not started, or has ended without keep"))));
}

void Daemon::Drop(const std::string& job, Registrar::Done done) {
  if (!stopped_.ok()) return std::move(done)(stopped_);
  registrar_.Drop(job, std::move(done));
}

void Daemon::BeginSurvey() {
  for (const auto& [id, job] : running_) job->BeginSurvey();
  elastic_.BeginSurvey();
}

bool Daemon::surveyed() const {
  return elastic_.surveyed() &&
         std::ranges::all_of(running_, [](const auto& entry) { return entry.second->surveyed(); });
}

v1::StatusReply Daemon::Describe(const v1::StatusRequest& request) const {
  v1::StatusReply reply;
  *reply.mutable_self() = self_;
  reply.set_local_reduce(machinery_.back_end.Describe());
  reply.set_memory_reserved(machinery_.budget.reserved());
  reply.set_memory_limit(machinery_.budget.limit());
  *reply.mutable_traffic() = machinery_.traffic.Describe(SteadyNow());
  for (const auto& [id, job] : running_) *reply.add_jobs() = job->Describe(request);
  for (const auto& [id, weak] : retired_) {
    const std::shared_ptr<Job> job = weak.lock();
    if (job && !job->failure().ok() && !job->view().proto().keep()) {
      *reply.add_jobs() = job->Describe(request);
    }
  }
  for (const auto& [name, kept] : kept_) *reply.add_jobs() = kept->Describe(request);
  elastic_.Describe(request, reply);
  registrar_.Describe(reply);
  return reply;
}

void Daemon::StopHelping() {
  self_.set_never_helps(true);
  membership_.Update(self_);
}

void Daemon::WhenIdle(std::function<void()> idle) {
  StopHelping();
  idle_callbacks_.push_back(std::move(idle));
  CheckIdle();
}

void Daemon::Drain(std::function<void()> done) {
  StopHelping();
  EndFixedJobs();
  elastic_.Drain();
  drained_callbacks_.push_back(std::move(done));
  CheckIdle();
}

void Daemon::CheckIdle() {
  if (elastic_.drained()) {
    for (const std::function<void()>& done : std::exchange(drained_callbacks_, {})) done();
  }
  const bool flushing = std::ranges::any_of(retired_, [](const auto& entry) {
    const std::shared_ptr<Job> job = entry.second.lock();
    return job && job->has_open_links();
  });
  if (flushing || !running_.empty() || !joining_.empty() || !elastic_.empty()) return;
  for (const std::function<void()>& idle : std::exchange(idle_callbacks_, {})) idle();
}

void Daemon::Stop() {
  EndFixedJobs();
  elastic_.Stop(stopped_);
  registrar_.Stop(stopped_);
}

void Daemon::EndFixedJobs() {
  stopped_ = absl::UnavailableError(absl::StrCat("the daemon on ", self_.host(), " was stopped"));
  for (const auto& [id, job] : running_) job->Abandon("it was stopped");
  for (const auto& [name, kept] : kept_) {
    if (kept->afterlife()) kept->afterlife()->Abandon("it was stopped");
  }
}

}  // namespace gradkv
