#ifndef GRADKV_SERVER_ELASTIC_RUN_H_
#define GRADKV_SERVER_ELASTIC_RUN_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "server/exchange/peer_links.h"
#include "server/machinery.h"
#include "server/protocol/elastic/elastic_job.h"
#include "server/seat.h"

namespace gradkv {

// Gives an ElasticJob a clock, threads and a network. On the event loop.
class ElasticRun : public std::enable_shared_from_this<ElasticRun> {
 public:
  // `changed` runs, as an event of its own, when Amend may have something new to write, or the job
  // may have become idle.
  ElasticRun(const Machinery& machinery, ElasticJob::Settings settings,
             std::function<void()> changed);

  std::shared_ptr<Seat> Join(Application application, Answer joined);
  void Read(Call call, Answer answer);
  void OnFrame(HostId from, peer::Frame frame);

  // Other daemons' links to this one, which must not stay open once nothing here listens.
  void AddInbound(const SenderPtr<v1::Error>& link);
  void CloseInbound();

  // Any other event of the job.
  void Tell(absl::FunctionRef<Actions(ElasticJob&, absl::Time)> event);

  const ElasticJob& job() const { return job_; }
  v1::JobStatus Describe(const v1::StatusRequest& request) const;

 private:
  class OwnSeat;

  uint64_t Expect(Answer answer);
  void Perform(Actions actions);
  void FollowView();
  void TickSoon();

  const Machinery machinery_;
  const std::string name_;
  const std::function<void()> changed_;
  ElasticJob job_;

  std::pair<uint64_t, uint64_t> linked_view_;  // Its incarnation and number.
  std::shared_ptr<PeerLinks> links_;
  std::vector<std::weak_ptr<Sender<v1::Error>>> inbound_;
  std::vector<int> local_ranks_;
  absl::StatusOr<std::unique_ptr<LocalReducer>> reducer_;

  absl::flat_hash_map<uint64_t, Answer> answers_;
  uint64_t last_call_ = 0;
  Traffic traffic_{&machinery_.traffic};
  bool ticking_ = false;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_ELASTIC_RUN_H_
