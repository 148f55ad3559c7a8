#ifndef GRADKV_TESTS_SERVER_ELASTIC_RECORD_STORE_H_
#define GRADKV_TESTS_SERVER_ELASTIC_RECORD_STORE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "server/protocol/ids.h"
#include "tests/server/elastic/agenda.h"

namespace gradkv::sim {

inline constexpr char kJob[] = "job";
inline constexpr absl::Duration kLease = absl::Seconds(2);

// One job's record and the list of live daemons, as etcd keeps them.
class RecordStore {
 public:
  struct State {
    uint64_t version = 0;
    peer::JobRecord record;
    std::vector<v1::DaemonInfo> daemons;
  };

  // One daemon's side. Its states come late, and some twice or never, but in order.
  class Client {
   public:
    using Listener = std::function<void(const State*)>;  // Null if the store is out of reach.

    Client(RecordStore& store, Process& process, v1::DaemonInfo self, Listener listener);

    bool can_swap() const { return heard_ && swaps_answered_ == swaps_sent_; }

    // The listener gets a state that shows the outcome, or null. After null it may still be
    // applied.
    void Swap(peer::JobRecord record);

    void SetCutOff(bool cut_off);
    void Review();  // After the process has frozen, thawed or died.
    void Revoke();  // Ends the lease now.

   private:
    friend RecordStore;

    void Arrive(peer::JobRecord record, uint64_t swap);
    void Notify();
    void Disconnect();
    void Reconnect();

    RecordStore& store_;
    Agenda& agenda_;
    Process& process_;
    const v1::DaemonInfo self_;
    const Listener listener_;

    bool listed_ = false;
    bool connected_ = false;
    bool heard_ = false;  // Of a state, on this connection.
    uint64_t connection_ = 0;
    uint64_t version_heard_ = 0;

    bool cut_off_ = false;
    uint64_t cuts_ = 0;
    bool silent_ = false;
    uint64_t silences_ = 0;

    uint64_t swaps_sent_ = 0;
    uint64_t swaps_arrived_ = 0;
    uint64_t swaps_answered_ = 0;
    std::vector<Event> stalled_;
  };

  // May change what is written, or what revision it claims.
  using Hook = std::function<void(const peer::JobRecord& stored, peer::JobRecord& written)>;
  using Watcher = std::function<void(const peer::JobRecord& before, const peer::JobRecord& after)>;

  explicit RecordStore(Agenda& agenda);

  const peer::JobRecord& record() const { return state_->record; }
  int late_swaps() const { return late_swaps_; }  // Applied after their writer had given up.

  void Tamper(Hook hook) { tamper_ = std::move(hook); }
  void Watch(Watcher watcher) { watchers_.push_back(std::move(watcher)); }

 private:
  bool CompareAndSwap(peer::JobRecord record);
  void Publish(peer::JobRecord record);

  Agenda& agenda_;
  std::vector<Client*> clients_;
  std::shared_ptr<const State> state_ = std::make_shared<State>();
  int late_swaps_ = 0;
  Hook tamper_;
  std::vector<Watcher> watchers_;
};

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_RECORD_STORE_H_
