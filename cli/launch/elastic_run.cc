#include "cli/launch/elastic_run.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cli/launch/census.h"
#include "cli/launch/process.h"

namespace gradkv::cli {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(250);

// Half a second, doubling up to 4 s.
absl::Duration BackOff(int restarts) {
  return absl::Milliseconds(500) * (1 << std::min(restarts, 3));
}

}  // namespace

ElasticRun::ElasticRun(Supervisor& supervisor, Options options)
    : supervisor_(supervisor), options_(std::move(options)) {
  for (const Child& child : supervisor_.Running()) {
    members_[child.name] = {.child = child, .start = absl::Now()};
  }
}

int ElasticRun::Run() {
  supervisor_.set_deputy(this);
  const auto over = [this] {
    return supervisor_.failed() || !stop_signals_.empty() ||
           CountWorkers(State::kRunning) + CountWorkers(State::kResting) == 0;
  };
  while (!over()) {
    Count();
    for (auto& [name, member] : members_) {
      if (member.state == State::kResting && member.start <= absl::Now()) Restart(member);
    }
    supervisor_.HandleEventsUntil(over, absl::Now() + kTick);
  }
  if (options_.drains && stop_signals_ == std::vector{SIGTERM}) Drain();
  supervisor_.set_deputy(nullptr);
  if (!stop_signals_.empty()) supervisor_.PassStopSignal(stop_signals_.back());
  return Verdict();
}

void ElasticRun::OnStopSignal(int signal) { stop_signals_.push_back(signal); }

void ElasticRun::OnExit(const Child& child, pid_t pid, int status) {
  Member& member = members_.at(child.name);
  const bool worker = child.role == Child::Role::kWorker;
  const bool stopping = !stop_signals_.empty();
  member.state = State::kOver;
  member.failure.reset();
  if (status == 0 && worker) return OnFinished(member);
  if (status == 0 && stopping) return;

  member.failed_pid = pid;
  if (worker) member.failure = {.exit_code = ExitCode(status), .time = absl::Now()};
  const std::string news = absl::StrCat(child.name, " ", DescribeExit(status));
  if (stopping) {
    supervisor_.Say(news);
  } else if (child.role == Child::Role::kFirstDaemon && options_.coordinates) {
    GiveUp(member, news + "; it was the coordinator, so the job cannot go on");
  } else if (worker && !finished_.empty()) {
    supervisor_.Say(absl::StrCat(news, "; not restarting it, as ", finished_, " has finished"));
  } else if (member.restarts == options_.max_restarts) {
    GiveUp(member,
           absl::StrCat(news, "; giving up on it, as --max-restarts is ", options_.max_restarts));
  } else {
    Rest(member, news);
  }
}

// A worker that connects after the job's end would start the job afresh.
void ElasticRun::OnFinished(const Member& worker) {
  if (finished_.empty()) finished_ = worker.child.name;
  for (auto& [name, member] : members_) {
    if (member.child.role != Child::Role::kWorker) continue;
    if (member.state == State::kResting) {
      member.state = State::kOver;
      supervisor_.Say(absl::StrCat("not restarting ", name, ", as ", finished_, " has finished"));
    } else if (member.state == State::kRunning && worker.start <= all_joined_ &&
               all_joined_ < member.start) {
      member.state = State::kOver;
      supervisor_.Say(absl::StrCat("stopping ", name, ", as ", worker.child.name,
                                   " has finished before it could join again"));
      supervisor_.Discard(name);
    }
  }
}

void ElasticRun::Rest(Member& member, const std::string& news) {
  const absl::Duration pause = BackOff(member.restarts++);
  member.state = State::kResting;
  member.start = absl::Now() + pause;
  supervisor_.Say(absl::StrCat(news, "; restarting it in ", absl::ToDoubleSeconds(pause), " s (",
                               member.restarts, " of ", options_.max_restarts, ")"));
}

void ElasticRun::GiveUp(Member& member, const std::string& news) {
  member.state = State::kOver;
  if (member.child.role != Child::Role::kWorker) return supervisor_.Fail(1, news);
  member.failure->final = true;
  supervisor_.Say(news);
}

void ElasticRun::Restart(Member& member) {
  KillOrphansOf(member.failed_pid);  // They may hold its GPU, or be the trainer behind a script.
  member.state = State::kRunning;
  member.start = absl::Now();
  if (const absl::Status status = supervisor_.Start(member.child); !status.ok()) {
    GiveUp(member, absl::StrCat("giving up on ", member.child.name, ": ", status.message()));
  }
}

void ElasticRun::Count() {
  const absl::Time now = absl::Now();
  const std::optional<Census> census = TakeCensus(options_.addresses);
  if (!census) return;
  if (census->workers >= CountWorkers(State::kRunning)) all_joined_ = now;
  if (census->steps > most_steps_) went_on_ = counted_;
  most_steps_ = std::max(most_steps_, census->steps);
  counted_ = now;
}

void ElasticRun::Drain() {
  supervisor_.Say("handing over at the next step; another signal stops the workers at once");
  supervisor_.SignalDaemons(SIGTERM);
  supervisor_.HandleEventsUntil(
      [this] { return !supervisor_.has_daemons() || stop_signals_.size() > 1; },
      absl::InfiniteFuture());
}

int ElasticRun::CountWorkers(State state) const {
  return std::ranges::count_if(members_, [state](const auto& entry) {
    return entry.second.child.role == Child::Role::kWorker && entry.second.state == state;
  });
}

int ElasticRun::Verdict() const {
  Failure first{.time = absl::InfiniteFuture()};
  for (const auto& [name, member] : members_) {
    if (member.state != State::kOver || !member.failure) continue;
    const Failure& failure = *member.failure;
    if ((failure.final || went_on_ < failure.time) && failure.time < first.time) first = failure;
  }
  return first.exit_code;
}

}  // namespace gradkv::cli
