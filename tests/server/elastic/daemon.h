#ifndef GRADKV_TESTS_SERVER_ELASTIC_DAEMON_H_
#define GRADKV_TESTS_SERVER_ELASTIC_DAEMON_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/protocol/elastic/elastic_job.h"
#include "tests/server/elastic/agenda.h"
#include "tests/server/elastic/link.h"
#include "tests/server/elastic/record_store.h"

namespace gradkv::sim {

class Cluster;

// One process that serves an ElasticJob as a real daemon does. A restart is another Daemon.
class Daemon {
 public:
  using Answer = std::function<void(v1::Reply)>;

  Daemon(Cluster& cluster, int host, uint64_t id);

  int host() const { return host_; }
  uint64_t id() const { return id_; }
  Process& process() { return process_; }
  bool alive() const { return !process_.dead(); }
  bool draining() const { return draining_; }
  RecordStore::Client& record() { return record_; }

  const ElasticJob* job() const { return job_.get(); }  // Null while it has no use for one.
  const View* view() const { return job_ ? job_->view() : nullptr; }
  size_t reserved() const { return budget_.reserved(); }
  size_t open_calls() const { return answers_.size(); }
  size_t open_tasks() const { return tasks_.size(); }
  size_t messages_sent() const { return messages_sent_; }  // But for partials and totals.
  size_t links() const { return links_.size(); }
  size_t watched_links() const;

  // For Session. These run in the process.
  uint64_t OpenSession() { return ++last_session_; }
  void OnJoin(Application application, Answer answer);
  void OnCall(Call call, Answer answer);
  void OnSessionEnd(uint64_t session);

  void Kill();
  void SetFrozen(bool frozen);
  void Drain();  // It exits when it has handed over.
  void BreakLinkTo(const Daemon& other);
  void ReviewLinks();

 private:
  void Handle(absl::FunctionRef<Actions(ElasticJob&, absl::Time)> event);
  void StartJob();
  void OpenLinks();
  Link& LinkTo(HostId place);
  void TurnAwayLinks();
  void OnMessage(HostId from, peer::Message message);
  void Perform(Actions actions);
  void OnState(const RecordStore::State* state);
  void TellOfRecord();
  void WriteRecord();
  void TickSoon();
  void RetireIfIdle();

  Cluster& cluster_;
  Agenda& agenda_;
  const int host_;
  const uint64_t id_;
  Process process_;
  MemoryBudget budget_;
  std::unique_ptr<ElasticJob> job_;
  RecordStore::Client record_;

  std::optional<RecordStore::State> state_;  // The latest, while the store is within reach.
  bool wants_to_write_ = false;
  bool ticking_ = false;
  bool draining_ = false;

  std::pair<uint64_t, uint64_t> linked_;  // The incarnation and view of the links.
  std::map<HostId, std::pair<const Daemon*, std::shared_ptr<Link>>> links_;
  std::vector<std::pair<HostId, peer::Message>> echoes_;  // To come again in a later view.
  size_t messages_sent_ = 0;

  uint64_t last_session_ = 0;
  std::set<uint64_t> sessions_;  // That have joined, and not ended.
  uint64_t last_call_ = 0;
  std::map<uint64_t, std::pair<uint64_t, Answer>> answers_;  // Each with its session.
  std::map<uint64_t, Actions::Task> tasks_;
};

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_DAEMON_H_
