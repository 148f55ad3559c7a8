#ifndef GRADKV_TESTS_SERVER_SIMULATION_H_
#define GRADKV_TESTS_SERVER_SIMULATION_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "server/protocol/job_protocol.h"
#include "tests/server/calls.h"

namespace gradkv {

// A job's daemons on one thread, with the real protocol and arithmetic. Messages and tasks wait in
// one pool, from which a seeded generator picks, so any of them can overtake any other.
class Simulation {
 public:
  struct Options {
    std::vector<std::vector<int>> ranks;  // By host. Helpers, with none, come last.
    std::vector<double> shares;           // Equal by default.
    std::vector<size_t> memory_limits;    // Ample by default.
    size_t chunk_bytes = 16;
    uint64_t seed = 0;
    bool keep = false;
    std::string data_dir;
    std::optional<int> released_host;  // It speaks protocol 0.
  };

  static constexpr absl::Duration kProgressTimeout = absl::Seconds(30);

  explicit Simulation(const Options& options);

  // The call's buffers are made from `values`, and overwritten as soon as it is answered.
  Ticket Submit(int rank, Call call, const std::vector<float>& values = {});
  Ticket Read(int host, Call call, const std::vector<float>& values = {});  // With no rank.

  bool Step();  // False if nothing can happen.
  void Run();
  void Advance(absl::Duration time);  // Ticks every host, and runs.

  // Messages for which this is true are not delivered for now.
  using Filter = std::function<bool(int to, const peer::Message&)>;
  void HoldBack(Filter filter) { held_ = std::move(filter); }

  void KillWorker(int rank);
  void KillHost(int host);
  void Inject(int from, int to, peer::Message message);

  int HostOf(int rank) const;
  const JobProtocol& protocol(int host) const { return *hosts_[host]->protocol; }
  const Store& store(int host) const { return hosts_[host]->store; }
  size_t reserved(int host) const { return hosts_[host]->budget.reserved(); }
  size_t bytes_sent(int host) const { return hosts_[host]->bytes_sent; }
  size_t messages_sent() const { return messages_sent_; }
  size_t pairs_linked() const { return pairs_linked_.size(); }  // In one direction.

 private:
  struct Host {
    Host(size_t limit, const std::string& name) : budget(limit, name) {}

    MemoryBudget budget;
    Store store;
    std::unique_ptr<JobProtocol> protocol;
    size_t bytes_sent = 0;
    bool dead = false;
    bool failure_reported = false;
  };

  struct Event {
    int host;
    std::shared_ptr<peer::Message> message;  // If it delivers one.
    absl::AnyInvocable<Actions(JobProtocol&) &&> happen;
    int from = -1;
  };

  struct Lent {
    std::shared_ptr<Outcome> outcome;
    Loan loan;
  };

  Ticket Send(int host, Call call, const std::vector<float>& values);
  void Perform(int host, Actions actions);
  void PassOnFailure(int host);
  std::vector<int> WatchersOf(int host) const;
  void Answer(Actions::Answer answer);

  std::vector<std::unique_ptr<Host>> hosts_;
  std::mt19937_64 random_;
  absl::Time now_ = absl::UnixEpoch();
  Filter held_;
  std::vector<Event> events_;
  std::map<uint64_t, Lent> calls_;
  uint64_t last_call_ = 0;
  size_t messages_sent_ = 0;
  std::set<std::pair<int, HostId>> pairs_linked_;
};

}  // namespace gradkv

#endif  // GRADKV_TESTS_SERVER_SIMULATION_H_
