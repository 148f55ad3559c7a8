#include "server/cluster/etcd/etcd_membership.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/cluster/etcd/connection.h"
#include "server/cluster/etcd/mirror.h"
#include "server/io/endpoints.h"

namespace gradkv {
namespace {

constexpr absl::Duration kShortestLease = absl::Seconds(2);
constexpr absl::Duration kPauseAfterAllFailed = absl::Milliseconds(250);
constexpr absl::Duration kPauseIfHopeless = absl::Seconds(1);
constexpr size_t kMostRemovals = 100;  // etcd allows 128 operations in a transaction.

// Whether every member would answer the same, and go on doing so.
bool IsRefusal(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status) ||
         absl::IsPermissionDenied(status) || absl::IsDataLoss(status);
}

// A failed handshake often shows only as a closed socket.
std::string_view Advice(const EtcdConfig& config) {
  if (!config.tls()) return "see whether it needs https://";
  if (config.cert.empty()) return "check --etcd-ca, and whether it needs --etcd-cert or http://";
  return "check --etcd-ca, that it trusts --etcd-cert, and that --etcd-key goes with that";
}

// The listed daemons of this host that are dead for certain, since they have lost their ports.
// Until their leases ran out they would be made helpers, and keep their jobs from starting again.
std::vector<uint64_t> DeadNeighbours(const v1::DaemonInfo& self, const peer::ClusterState& state) {
  const absl::StatusOr<Address> own = Address::Parse(self.address());
  std::vector<uint64_t> dead;
  for (const v1::DaemonInfo& other : state.daemons()) {
    if (!own.ok() || dead.size() == kMostRemovals) break;
    if (other.id() == self.id() || other.host() != self.host()) continue;
    const absl::StatusOr<Address> address = Address::Parse(other.address());
    if (!address.ok() || address->host != own->host) continue;
    if (address->port == own->port || CheckBindable(*address).ok()) dead.push_back(other.id());
  }
  return dead;
}

// A *session* is a connection to one member, a lease and a watch. Any failure ends it, and the next
// one moves the daemon's entry to a new lease. That voids every swap of the old session that is
// still on its way, so the first state of the new one shows the outcome of them all.
class EtcdMembership final : public Membership {
 public:
  EtcdMembership(EventLoop& loop, EtcdConfig config, absl::Duration liveness)
      : loop_(loop),
        config_(std::move(config)),
        ttl_(std::max(absl::Ceil(liveness, absl::Seconds(1)), kShortestLease)),
        mirror_(config_.cluster.value_or(kDefaultCluster)),
        causes_(config_.urls.size()) {}

  bool durable() const override { return true; }

  void Join(v1::DaemonInfo self, Listener listener) override {
    self_ = std::move(self);
    listener_ = std::move(listener);
    Connect();
    Tick();
  }

  void Update(v1::DaemonInfo self) override {
    self_ = std::move(self);
    Advance();
  }

  void Leave() override {
    left_ = true;
    if (!session_) return;
    if (session_->lease != 0) session_->connection->Revoke(session_->lease);
    if (const etcd::KeyValue* entry = mirror_.FindEntry(self_.id());
        entry != nullptr && entry->lease() != session_->lease) {
      session_->connection->Revoke(entry->lease());
    }
    session_.reset();
  }

  void CompareAndSwap(peer::JobRecord record, absl::AnyInvocable<void() &&> done) override {
    if (left_) return;
    if (told_ && !told_->ok()) return loop_.Run(std::move(done));
    swaps_[++last_swap_] = {.unsent = std::move(record), .done = std::move(done)};
    Advance();
  }

 private:
  struct Session {
    std::unique_ptr<EtcdConnection> connection;
    int64_t lease = 0;  // Until it is granted.
    uint64_t raft_term = 0;
    absl::Time trusted_until;
    bool renewing = false;
    bool writing = false;  // To the list of daemons.
    bool watching = false;
  };

  struct PendingSwap {
    std::optional<peer::JobRecord> unsent;
    bool in_flight = false;
    absl::AnyInvocable<void() &&> done;
  };

  bool ever_reached() const { return mirror_.revision() > 0; }
  bool in_touch() const { return told_ && told_->ok(); }

  // Two frozen members in a row still leave time to reach a third.
  absl::Duration patience() const {
    return std::clamp(ttl_ / 5, absl::Seconds(1), absl::Seconds(5));
  }

  void Connect() {
    if (left_) return;
    session_ = {.connection =
                    EtcdConnection::Open(loop_, config_, config_.urls[member_].address, patience(),
                                         [this](const absl::Status& why) { FailOver(why); })};
    session_->connection->Grant(
        absl::ToInt64Seconds(ttl_), [this, sent = SteadyNow()](const etcd::LeaseTerm& term) {
          if (const absl::Status history = mirror_.CheckHistory(term.header()); !history.ok()) {
            return FailOver(history);
          }
          session_->lease = term.id();
          session_->raft_term = term.header().raft_term();
          OnLeaseTerm(sent, term);
        });
  }

  void Reconnect(absl::Duration pause) {
    session_.reset();
    for (auto& [serial, swap] : swaps_) swap.in_flight = false;
    loop_.After(pause, [this] { Connect(); });
  }

  void FailOver(const absl::Status& why) {
    causes_[member_] = why.message();
    member_ = (member_ + 1) % config_.urls.size();
    const bool all_failed = ++failures_ % config_.urls.size() == 0;
    if (IsRefusal(why) || (all_failed && !in_touch())) TellError(Causes());
    if (IsRefusal(why) || (all_failed && !ever_reached())) return Reconnect(kPauseIfHopeless);
    Reconnect(all_failed ? kPauseAfterAllFailed : absl::ZeroDuration());
  }

  void Tick() {
    if (left_) return;
    loop_.After(std::min(ttl_ / 10, absl::Seconds(1)), [this] { Tick(); });
    Advance();
    if (!session_ || session_->lease == 0 || std::exchange(session_->renewing, true)) return;
    session_->connection->Renew(session_->lease,
                                [this, sent = SteadyNow()](const etcd::LeaseTerm& term) {
                                  session_->renewing = false;
                                  failures_ = 0;
                                  OnLeaseTerm(sent, term);
                                });
  }

  void OnLeaseTerm(absl::Time sent, const etcd::LeaseTerm& term) {
    if (term.ttl() <= 0) return FailOver(absl::UnavailableError("this daemon's lease has ended"));
    // A leader that was frozen revokes all the leases that it knew when it wakes, though its
    // successor has renewed them. So the entry moves to one that it does not know.
    if (term.header().raft_term() > session_->raft_term) return Reconnect(absl::ZeroDuration());
    session_->trusted_until = sent + absl::Seconds(term.ttl()) * 2 / 3;
    Advance();
  }

  // Does whatever is due, after any event.
  void Advance() {
    const etcd::KeyValue* entry = mirror_.FindEntry(self_.id());
    if (in_touch() && SteadyNow() >= trusted_until_) TellError(Causes());
    if (in_touch() && entry == nullptr) TellError(Blame("it has taken this daemon off the list"));
    if (!session_ || session_->lease == 0) return;

    const bool listed = entry != nullptr && entry->lease() == session_->lease;
    if (!listed || entry->value() != self_.SerializeAsString()) {
      WriteToList(mirror_.Enter(self_, session_->lease));
    }
    if (!listed) return;
    if (!std::exchange(session_->watching, true)) {
      session_->connection->Watch(mirror_.WatchFromHere(), [this](const auto& changes) {
        mirror_.Apply(changes);
        Advance();
      });
    }
    trusted_until_ = session_->trusted_until;
    if (SteadyNow() >= trusted_until_) return;
    if (!in_touch() || told_revision_ != mirror_.revision()) TellState();
    if (in_touch()) AdvanceSwaps();
  }

  void WriteToList(etcd::TxnRequest request) {
    if (std::exchange(session_->writing, true)) return;
    session_->connection->Transact(std::move(request), [this](const etcd::TxnResponse& response) {
      session_->writing = false;
      mirror_.Apply(response);
      Advance();
    });
  }

  void AdvanceSwaps() {
    for (auto next = swaps_.begin(); next != swaps_.end();) {
      const auto current = next++;
      PendingSwap& swap = current->second;
      if (swap.unsent) {
        Send(current->first, swap);
      } else if (!swap.in_flight) {
        loop_.Run(std::move(swaps_.extract(current).mapped().done));
      }
    }
  }

  void Send(uint64_t serial, PendingSwap& swap) {
    swap.in_flight = true;
    session_->connection->Transact(
        mirror_.Swap(*std::exchange(swap.unsent, std::nullopt), self_.id(), session_->lease),
        [this, serial](const etcd::TxnResponse& response) {
          if (swaps_.contains(serial)) swaps_[serial].in_flight = false;
          mirror_.Apply(response);
          Advance();
        });
  }

  void TellState() {
    absl::StatusOr<peer::ClusterState> state = mirror_.State();
    if (!state.ok()) return TellError(Blame(state.status().message()));
    if (told_revision_ == 0) {
      const std::vector<uint64_t> dead = DeadNeighbours(self_, *state);
      if (!dead.empty()) return WriteToList(mirror_.Remove(dead));
    }
    if (!in_touch() && AwaitsOthers()) return;
    told_revision_ = mirror_.revision();
    told_daemons_.clear();
    for (const v1::DaemonInfo& daemon : state->daemons()) told_daemons_.push_back(daemon.id());
    std::ranges::fill(causes_, "");
    Tell(std::move(state));
  }

  // An outage can end every daemon's lease, and the first one back must not take the rest for dead.
  bool AwaitsOthers() {
    if (!back_since_) back_since_ = SteadyNow();
    const auto absent = [this](uint64_t id) { return mirror_.FindEntry(id) == nullptr; };
    return SteadyNow() < *back_since_ + patience() + kPauseAfterAllFailed &&
           std::ranges::any_of(told_daemons_, absent);
  }

  void TellError(const absl::Status& error) {
    back_since_.reset();
    if (told_ != error) Tell(error);
    for (auto& [serial, swap] : std::exchange(swaps_, {})) loop_.Run(std::move(swap.done));
  }

  // In an event of its own, so that the listener may call back.
  void Tell(absl::StatusOr<peer::ClusterState> news) {
    told_ = news.status();
    loop_.Run([this, news = std::move(news)]() mutable {
      if (!left_) listener_(std::move(news));
    });
  }

  absl::Status Blame(std::string_view cause) const {
    return absl::UnavailableError(
        absl::StrCat("cannot use etcd at ", config_.SpellUrls(), ": ", cause));
  }

  absl::Status Causes() const {
    std::string text;
    for (size_t member = 0; member < causes_.size(); ++member) {
      if (causes_[member].empty()) continue;
      if (!text.empty()) text += "; ";
      if (causes_.size() > 1) absl::StrAppend(&text, config_.Spell(config_.urls[member]), ": ");
      text += causes_[member];
    }
    if (!ever_reached()) absl::StrAppend(&text, " (if etcd is running, ", Advice(config_), ")");
    return Blame(text.empty() ? "this daemon's lease was not renewed in time" : text);
  }

  EventLoop& loop_;
  const EtcdConfig config_;
  const absl::Duration ttl_;
  v1::DaemonInfo self_;
  Listener listener_;
  bool left_ = false;

  EtcdMirror mirror_;
  std::optional<Session> session_;
  size_t member_ = 0;
  size_t failures_ = 0;              // Since the last renewal.
  std::vector<std::string> causes_;  // Each member's latest failure since the last state.

  std::optional<absl::Status> told_;  // What the listener had last.
  int64_t told_revision_ = 0;         // Of the last state.
  std::vector<uint64_t> told_daemons_;
  std::optional<absl::Time> back_since_;  // On the list, after the last error.
  absl::Time trusted_until_;              // Of the lease that the entry is on.

  std::map<uint64_t, PendingSwap> swaps_;
  uint64_t last_swap_ = 0;
};

}  // namespace

std::unique_ptr<Membership> NewEtcdMembership(EventLoop& loop, EtcdConfig config,
                                              absl::Duration liveness) {
  return std::make_unique<EtcdMembership>(loop, std::move(config), liveness);
}

}  // namespace gradkv
