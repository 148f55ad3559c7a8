#ifndef GRADKV_SERVER_JOB_H_
#define GRADKV_SERVER_JOB_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/exchange/peer_links.h"
#include "server/machinery.h"
#include "server/protocol/job_protocol.h"
#include "server/seat.h"

namespace gradkv {

// One run of a fixed job on this daemon: gives its JobProtocol a clock, threads and a network. On
// the event loop.
class Job : public std::enable_shared_from_this<Job> {
 public:
  // `changed` runs, as an event of its own, when the job is over and when its links have closed.
  Job(const Machinery& machinery, View view, HostId self, std::shared_ptr<Store> store,
      std::function<void()> changed);

  void Start();
  void StartAfter(Job& earlier);  // Which is still using the store. Calls and frames are held.
  void EndAfterlife();

  // `event` runs as an event of its own, after `changed`.
  void WhenOver(EventLoop::Event event);

  // `answer` runs once, perhaps before this returns.
  void Submit(Call call, Answer answer);

  void OnWorkerLost(Rank rank, std::string_view why);
  void Fail(const absl::Status& cause);
  void Abandon(std::string_view why);  // Fails the job as if this daemon were lost.

  void AddInbound(SenderPtr<v1::Error> link);
  void OnFrame(HostId from, peer::Frame frame);

  const View& view() const { return protocol_.view(); }
  HostId self() const { return self_; }
  const std::shared_ptr<Store>& store() const { return store_; }
  const absl::Status& failure() const { return protocol_.failure(); }
  bool is_helper() const { return view().RanksOn(self_).empty(); }
  bool over() const { return protocol_.over(); }
  bool takes_readers() const { return protocol_.takes_readers(); }
  bool has_open_links() const { return links_.open(); }

  // Whether a worker on this daemon is using the rank.
  bool IsConnected(Rank rank) const;

  void BeginSurvey();
  bool surveyed() const { return protocol_.survey().complete(); }

  // Its waits are those of the last survey.
  v1::JobStatus Describe(const v1::StatusRequest& request) const;

 private:
  void Perform(Actions actions);
  void CloseLinks();
  void TickSoon();

  const Machinery machinery_;
  const HostId self_;
  const std::shared_ptr<Store> store_;
  const std::function<void()> changed_;
  JobProtocol protocol_;
  PeerLinks links_;
  std::unique_ptr<LocalReducer> reducer_;

  absl::flat_hash_map<uint64_t, Answer> answers_;
  std::optional<std::vector<EventLoop::Event>> held_;
  std::vector<EventLoop::Event> when_over_;
  uint64_t last_call_ = 0;
  Traffic traffic_{&machinery_.traffic};
  bool ticking_ = false;
  bool reported_over_ = false;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_JOB_H_
