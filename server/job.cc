#include "server/job.h"

#include <utility>
#include <vector>

#include "server/protocol/reading.h"
#include "server/protocol/wording.h"

namespace gradkv {

Job::Job(const Machinery& machinery, View view, HostId self, std::shared_ptr<Store> store,
         std::function<void()> changed)
    : machinery_(machinery),
      self_(self),
      store_(std::move(store)),
      changed_(std::move(changed)),
      protocol_(std::move(view), self, *store_, machinery.budget, machinery.progress_timeout,
                machinery.data_dir) {}

void Job::Start() {
  const std::vector<int> local_ranks = LocalRanksOf(view().host(self_));
  if (!local_ranks.empty() && !view().proto().afterlife()) {
    absl::StatusOr<std::unique_ptr<LocalReducer>> reducer =
        machinery_.back_end.ForWorkers(local_ranks);
    if (!reducer.ok()) return Fail(WithContext(view().Describe(self_), reducer.status()));
    reducer_ = *std::move(reducer);
  }
  const std::shared_ptr<Job> job = shared_from_this();
  links_.Open(view(), self_, machinery_.dialer,
              {.lost =
                   [job](HostId host, std::string_view why) {
                     job->Perform(job->protocol_.OnHostLost(host, why, SteadyNow()));
                   },
               .failed = [job](const absl::Status& cause) { job->Fail(cause); },
               .closed = [job] { job->machinery_.loop.Run(job->changed_); }});
  Perform(protocol_.OnTick(SteadyNow()));  // It may have failed from the start.
}

void Job::StartAfter(Job& earlier) {
  held_.emplace();
  earlier.WhenOver([job = shared_from_this()] {
    std::vector<EventLoop::Event> held = *std::exchange(job->held_, std::nullopt);
    job->Start();
    for (EventLoop::Event& event : held) std::move(event)();
  });
}

void Job::EndAfterlife() { Perform(protocol_.OnAfterlifeEnds(SteadyNow())); }

void Job::WhenOver(EventLoop::Event event) {
  reported_over_ ? machinery_.loop.Run(std::move(event)) : when_over_.push_back(std::move(event));
}

void Job::Submit(Call call, Answer answer) {
  if (held_) {
    return held_->push_back([this, call = std::move(call), answer = std::move(answer)]() mutable {
      Submit(std::move(call), std::move(answer));
    });
  }
  call.id = ++last_call_;
  answers_[call.id] = std::move(answer);
  Perform(protocol_.OnCall(std::move(call), SteadyNow()));
}

void Job::OnWorkerLost(Rank rank, std::string_view why) {
  Perform(protocol_.OnWorkerLost(rank, why, SteadyNow()));
}

void Job::Fail(const absl::Status& cause) { Perform(protocol_.OnFailure(cause, SteadyNow())); }

void Job::Abandon(std::string_view why) { Perform(protocol_.OnHostLost(self_, why, SteadyNow())); }

void Job::AddInbound(SenderPtr<v1::Error> link) {
  if (!failure().ok()) return ReportFailure(*link, failure());
  links_.AddInbound(std::move(link));
}

void Job::OnFrame(HostId from, peer::Frame frame) {
  if (held_) {
    return held_->push_back(
        [this, from, frame = std::move(frame)]() mutable { OnFrame(from, std::move(frame)); });
  }
  for (peer::Message& message : *frame.mutable_messages()) {
    const absl::Time now = SteadyNow();
    traffic_.OnReceived(message.data().size(), now);
    Perform(protocol_.OnMessage(from, std::move(message), now));
  }
}

void Job::Perform(Actions actions) {
  const std::shared_ptr<Job> keep = shared_from_this();  // An answer may drop the last reference.
  for (Actions::Send& send : actions.sends) {
    traffic_.OnSent(send.message.data().size(), SteadyNow());
    links_.Send(send.to, std::move(send.message));
  }
  for (Actions::Task& task : actions.tasks) {
    const uint64_t id = task.id;
    machinery_.Start(std::move(task), reducer_.get(), [keep, id](const absl::Status& status) {
      keep->Perform(keep->protocol_.OnTaskDone(id, status, SteadyNow()));
    });
  }
  // First, since the answers give back buffers that queued partials still borrow.
  if (over() || !failure().ok()) CloseLinks();
  for (Actions::Answer& answer : actions.answers) {
    std::move(answers_.extract(answer.call).mapped())(std::move(answer.reply));
  }
  if (over() && !std::exchange(reported_over_, true)) {
    machinery_.loop.Run(changed_);
    for (EventLoop::Event& event : std::exchange(when_over_, {})) WhenOver(std::move(event));
  }
  if (!answers_.empty() || protocol_.needs_ticks()) TickSoon();
}

void Job::CloseLinks() {
  const absl::Status ending = protocol_.ending_for_peers();
  if (ending.ok() || !failure().ok()) return links_.Close(ending);
  // The run is complete here, and the last departures may make it so for the others as well.
  machinery_.loop.After(kTick, [weak = weak_from_this(), ending] {
    if (const std::shared_ptr<Job> job = weak.lock()) job->links_.Close(ending);
  });
}

void Job::TickSoon() {
  if (std::exchange(ticking_, true)) return;
  machinery_.loop.After(kTick, [weak = weak_from_this()] {
    if (const std::shared_ptr<Job> job = weak.lock()) {
      job->ticking_ = false;
      job->Perform(job->protocol_.OnTick(SteadyNow()));
    }
  });
}

bool Job::IsConnected(Rank rank) const {
  return failure().ok() && view().Contains(rank) && view().HostOf(rank) == self_ &&
         !protocol_.HasClosed(rank);
}

void Job::BeginSurvey() {
  if (!held_) Perform(protocol_.OnSurvey(SteadyNow()));
}

v1::JobStatus Job::Describe(const v1::StatusRequest& request) const {
  v1::JobStatus status;
  status.set_name(view().proto().job());
  status.set_state(failure().ok() ? v1::JobStatus::STATE_RUNNING : v1::JobStatus::STATE_FAILED);
  status.set_detail(failure().message());
  status.set_world_size(view().world_size());
  for (const Rank rank : view().RanksOn(self_)) status.add_local_ranks(Number(rank));
  status.set_owned_share(view().host(self_).share());
  status.set_keys(store_->size());
  status.set_rounds(protocol_.completed_rounds());
  traffic_.Describe(SteadyNow(), status);
  *status.mutable_first_keys() = ListKeys(*store_, request.most_keys());
  if (request.waits() && failure().ok()) *status.mutable_waits() = protocol_.survey().Findings();
  return status;
}

}  // namespace gradkv
