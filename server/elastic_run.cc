#include "server/elastic_run.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <string_view>

#include "server/protocol/reading.h"
#include "server/protocol/wording.h"

namespace gradkv {

class ElasticRun::OwnSeat final : public Seat {
 public:
  OwnSeat(std::shared_ptr<ElasticRun> run, uint64_t session)
      : run_(std::move(run)), session_(session) {}

  void Submit(Call call, Answer answer) override {
    call.id = run_->Expect(std::move(answer));
    call.session = session_;
    run_->Perform(run_->job_.OnCall(std::move(call), SteadyNow()));
  }

  void OnLost(std::string_view why) override {
    run_->Perform(run_->job_.OnWorkerLost(session_, why, SteadyNow()));
  }

  void OnMissed(const absl::Status& cause) override {
    run_->Perform(run_->job_.OnWorkerLate(session_, cause, SteadyNow()));
  }
  absl::Status failure() const override { return absl::OkStatus(); }

 private:
  const std::shared_ptr<ElasticRun> run_;
  const uint64_t session_;
};

ElasticRun::ElasticRun(const Machinery& machinery, ElasticJob::Settings settings,
                       std::function<void()> changed)
    : machinery_(machinery),
      name_(settings.name),
      changed_(std::move(changed)),
      job_(std::move(settings), machinery.budget) {}

uint64_t ElasticRun::Expect(Answer answer) {
  answers_[++last_call_] = std::move(answer);
  return last_call_;
}

std::shared_ptr<Seat> ElasticRun::Join(Application application, Answer joined) {
  auto seat = std::make_shared<OwnSeat>(shared_from_this(), application.worker.session());
  application.call = Expect(std::move(joined));
  Perform(job_.OnJoin(std::move(application), SteadyNow()));
  return seat;
}

void ElasticRun::Read(Call call, Answer answer) {
  call.id = Expect(std::move(answer));
  Perform(job_.OnRead(std::move(call), SteadyNow()));
}

void ElasticRun::OnFrame(HostId from, peer::Frame frame) {
  for (peer::Message& message : *frame.mutable_messages()) {
    const absl::Time now = SteadyNow();
    traffic_.OnReceived(message.data().size(), now);
    Perform(job_.OnMessage(from, std::move(message), now));
  }
}

void ElasticRun::AddInbound(const SenderPtr<v1::Error>& link) {
  std::erase_if(inbound_, [](const auto& old) { return old.expired(); });
  inbound_.push_back(link);
}

void ElasticRun::CloseInbound() {
  for (const auto& weak : std::exchange(inbound_, {})) {
    if (const auto link = weak.lock()) link->Close(absl::NotFoundError("it has left the job"));
  }
}

void ElasticRun::Tell(absl::FunctionRef<Actions(ElasticJob&, absl::Time)> event) {
  Perform(event(job_, SteadyNow()));
}

void ElasticRun::Perform(Actions actions) {
  const std::shared_ptr<ElasticRun> run = shared_from_this();
  for (const std::string& note : job_.TakeNotes()) spdlog::info("job {} {}", Quote(name_), note);
  FollowView();
  for (Actions::Send& send : actions.sends) {
    const peer::Header& header = send.message.header();
    if (std::pair(header.incarnation(), header.view()) != linked_view_) continue;
    traffic_.OnSent(send.message.data().size(), SteadyNow());
    links_->Send(send.to, std::move(send.message));
  }
  for (Actions::Task& task : actions.tasks) {
    auto report = [run, id = task.id](const absl::Status& status) {
      run->Perform(run->job_.OnTaskDone(id, status, SteadyNow()));
    };
    if (!reducer_.ok() && std::holds_alternative<LocalPass>(task.work)) {
      machinery_.loop.Run([report, status = reducer_.status()] { report(status); });
    } else {
      machinery_.Start(std::move(task), reducer_.ok() ? reducer_->get() : nullptr,
                       std::move(report));
    }
  }
  if (job_.TakeNews()) {
    for (const HostId host : job_.HostsInDoubt()) links_->Watch(host);
    machinery_.loop.Run(changed_);
  }
  if (job_.needs_ticks()) TickSoon();
  for (Actions::Answer& answer : actions.answers) {
    std::move(answers_.extract(answer.call).mapped())(std::move(answer.reply));
  }
}

// The view before has no tasks left, so its reducer can go.
void ElasticRun::FollowView() {
  const View* view = job_.view();
  const auto id = view != nullptr ? std::pair(view->proto().incarnation(), view->proto().number())
                                  : decltype(linked_view_)();
  if (std::exchange(linked_view_, id) == id) return;
  if (links_) std::exchange(links_, nullptr)->Close(absl::CancelledError());
  if (view == nullptr) {
    local_ranks_.clear();
    reducer_ = absl::CancelledError();
    malloc_trim(0);
    return;
  }
  const std::shared_ptr<ElasticRun> run = shared_from_this();
  // Each as an event of its own, since this is in the middle of one.
  const auto later = [run](const auto& event) {
    run->machinery_.loop.Run([run, event] { run->Tell(event); });
  };
  if (const std::vector<int> ranks = LocalRanksOf(view->host(job_.self()));
      std::exchange(local_ranks_, ranks) != ranks) {
    reducer_ = absl::CancelledError();
    reducer_ = machinery_.back_end.ForWorkers(ranks);
    if (!reducer_.ok()) {
      later([cause = reducer_.status()](ElasticJob& job, absl::Time now) {
        return job.OnQuit(cause, now);
      });
    }
  }
  links_ = std::make_shared<PeerLinks>();
  const auto proto = std::make_shared<const peer::View>(view->proto());
  links_->Open(*view, job_.self(), machinery_.dialer,
               {.lost =
                    [later, proto](HostId host, std::string_view why) {
                      later([proto, host, why = std::string(why)](ElasticJob& job, absl::Time now) {
                        return job.OnHostLost(*proto, host, why, now);
                      });
                    },
                .failed = [](const absl::Status&) {},  // The record has it.
                .closed = [keep = links_] {}});
}

void ElasticRun::TickSoon() {
  if (std::exchange(ticking_, true)) return;
  machinery_.loop.After(kTick, [weak = weak_from_this()] {
    if (const std::shared_ptr<ElasticRun> run = weak.lock()) {
      run->ticking_ = false;
      run->Perform(run->job_.OnTick(SteadyNow()));
    }
  });
}

v1::JobStatus ElasticRun::Describe(const v1::StatusRequest& request) const {
  v1::JobStatus status = job_.Describe();
  traffic_.Describe(SteadyNow(), status);
  *status.mutable_first_keys() = ListKeys(job_.holdings().store, request.most_keys());
  if (request.waits() && job_.survey() != nullptr) {
    *status.mutable_waits() = job_.survey()->Findings();
  }
  return status;
}

}  // namespace gradkv
