#include "tests/server/simulation.h"

#include <utility>

#include "absl/log/check.h"
#include "proto/version.h"
#include "server/protocol/hub.h"

namespace gradkv {
namespace {

View MakeView(const Simulation::Options& options) {
  peer::View view;
  view.set_job("job");
  view.set_incarnation(7);
  view.set_number(1);
  view.set_keep(options.keep);
  view.set_chunk_bytes(options.chunk_bytes);
  for (size_t i = 0; i < options.ranks.size(); ++i) {
    peer::View::Host& host = *view.add_hosts();
    host.mutable_daemon()->set_id(options.seed * 100 + i);
    host.mutable_daemon()->set_host(absl::StrCat("h", i));
    if (options.released_host != static_cast<int>(i))
      host.mutable_daemon()->set_protocol(kProtocol);
    host.set_share(options.shares.empty() ? 1 / static_cast<double>(options.ranks.size())
                                          : options.shares[i]);
    for (const int rank : options.ranks[i]) host.add_workers()->set_rank(rank);
  }
  return View::Parse(view).value();
}

HostId Id(int host) { return static_cast<HostId>(host); }

}  // namespace

Simulation::Simulation(const Options& options) : random_(options.seed) {
  const View view = MakeView(options);
  for (const HostId id : view.hosts()) {
    const size_t limit =
        options.memory_limits.empty() ? 1 << 30 : options.memory_limits[Number(id)];
    Host& host = *hosts_.emplace_back(std::make_unique<Host>(limit, view.host(id).daemon().host()));
    host.protocol = std::make_unique<JobProtocol>(view, id, host.store, host.budget,
                                                  kProgressTimeout, options.data_dir);
  }
}

int Simulation::HostOf(int rank) const {
  return static_cast<int>(Number(protocol(0).view().HostOf(Rank{rank})));
}

Ticket Simulation::Submit(int rank, Call call, const std::vector<float>& values) {
  call.rank = Rank{rank};
  return Send(HostOf(rank), std::move(call), values);
}

Ticket Simulation::Read(int host, Call call, const std::vector<float>& values) {
  call.session = last_call_ + 1;
  return Send(host, std::move(call), values);
}

Ticket Simulation::Send(int host, Call call, const std::vector<float>& values) {
  call.id = ++last_call_;
  auto outcome = std::make_shared<Outcome>();
  calls_[call.id] = {outcome, Loan(call, values)};
  if (!hosts_[host]->dead) Perform(host, hosts_[host]->protocol->OnCall(std::move(call), now_));
  return outcome;
}

bool Simulation::Step() {
  std::erase_if(events_, [this](const Event& event) { return hosts_[event.host]->dead; });
  const size_t start = events_.empty() ? 0 : random_() % events_.size();
  for (size_t i = 0; i < events_.size(); ++i) {
    Event& candidate = events_[(start + i) % events_.size()];
    if (held_ && candidate.message && held_(candidate.host, *candidate.message)) continue;
    std::swap(candidate, events_.back());
    Event event = std::move(events_.back());
    events_.pop_back();
    Perform(event.host, std::move(event.happen)(*hosts_[event.host]->protocol));
    return true;
  }
  return false;
}

void Simulation::Run() {
  for (int steps = 0; Step(); ++steps) CHECK_LT(steps, 1'000'000) << "the daemons never rest";
}

void Simulation::Advance(absl::Duration time) {
  now_ += time;
  for (int host = 0; host < std::ssize(hosts_); ++host) {
    events_.push_back({host, nullptr, [this](JobProtocol& job) { return job.OnTick(now_); }});
  }
  Run();
}

void Simulation::KillWorker(int rank) {
  events_.push_back({HostOf(rank), nullptr, [this, rank](JobProtocol& job) {
                       return job.OnWorkerLost(Rank{rank}, "killed", now_);
                     }});
}

void Simulation::KillHost(int host) {
  hosts_[host]->dead = true;
  for (const int other : WatchersOf(host)) {
    events_.push_back({other, nullptr, [this, host](JobProtocol& job) {
                         return job.OnHostLost(Id(host), "killed", now_);
                       }});
  }
}

void Simulation::Inject(int from, int to, peer::Message message) {
  const auto shared = std::make_shared<peer::Message>(std::move(message));
  events_.push_back({to, shared,
                     [this, from, shared](JobProtocol& job) {
                       // Borrowed memory is read as late as a network could read it.
                       shared->set_data(absl::Cord(std::string(shared->data())));
                       return job.OnMessage(Id(from), std::move(*shared), now_);
                     },
                     from});
}

void Simulation::Perform(int host, Actions actions) {
  for (Actions::Send& send : actions.sends) {
    hosts_[host]->bytes_sent += send.message.data().size();
    ++messages_sent_;
    pairs_linked_.emplace(host, send.to);
    Inject(host, static_cast<int>(Number(send.to)), std::move(send.message));
  }
  for (Actions::Task& task : actions.tasks) {
    events_.push_back({host, nullptr, [this, task = std::move(task)](JobProtocol& job) mutable {
                         RunTask(task);
                         return job.OnTaskDone(task.id, absl::OkStatus(), now_);
                       }});
  }
  PassOnFailure(host);
  for (Actions::Answer& answer : actions.answers) Answer(std::move(answer));
}

void Simulation::PassOnFailure(int host) {
  const absl::Status failure = protocol(host).ending_for_peers();
  if (failure.ok() || std::exchange(hosts_[host]->failure_reported, true)) return;
  // As on a real link, what a failed daemon had queued has either been written or is dropped.
  std::erase_if(events_, [this, host](const Event& event) {
    if (!event.message || event.from != host) return false;
    event.message->set_data(absl::Cord(std::string(event.message->data())));
    return random_() % 2 == 0;
  });
  for (const int other : WatchersOf(host)) {
    events_.push_back({other, nullptr,
                       [this, failure](JobProtocol& job) { return job.OnFailure(failure, now_); }});
  }
}

std::vector<int> Simulation::WatchersOf(int host) const {
  std::vector<int> watchers;
  for (int other = 0; other < std::ssize(hosts_); ++other) {
    if (WatchedBy(protocol(other).view(), Id(other)).contains(Id(host))) watchers.push_back(other);
  }
  return watchers;
}

void Simulation::Answer(Actions::Answer answer) {
  const auto entry = calls_.extract(answer.call);
  CHECK(!entry.empty()) << "a call was answered twice";
  *entry.mapped().outcome = entry.mapped().loan.End(std::move(answer.reply));
}

}  // namespace gradkv
