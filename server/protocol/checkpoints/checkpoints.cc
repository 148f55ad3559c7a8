#include "server/protocol/checkpoints/checkpoints.h"

#include <set>
#include <utility>

#include "server/protocol/checkpoints/contents.h"
#include "server/protocol/pending_calls.h"
#include "tensor/status.h"

namespace gradkv {

void Checkpoints::OnMet(const std::vector<CallPtr>& calls, std::span<const Rank> present,
                        Answer answer) {
  answer_ = std::move(answer);
  const CallPtr& call = calls.front();
  if (call->rank != present.front()) return AnswerIfResumed();
  std::set<HostId> hosts;
  for (const Rank rank : present) hosts.insert(site_.context.view().HostOf(rank));
  auto resume = [this, call, hosts = std::move(hosts)](const absl::Status& status,
                                                       const WorkersPlace& loaded = {}) {
    Letter letter;
    letter.errand().mutable_resume();
    const View& view = site_.context.view();
    const std::string where = "on " + view.host(site_.context.self()).daemon().host();
    v1::Reply reply = status.ok() ? v1::Reply() : Refusal(*call, WithContext(where, status));
    *reply.mutable_positions() = loaded.positions;
    letter.data = reply.SerializeAsCord();
    for (const HostId host : hosts) site_.errands.Ask(host, {}, letter, 0, [](const auto&) {});
  };
  const v1::Save& request = call->checkpoint;
  if (call->verb == Verb::kSave) {
    const auto next = [this, rank = call->rank](const std::string& key) {
      return site_.rounds.NextOptimizer(key, rank);
    };
    return Save(site_, request.folder(), {request.positions()}, next, std::move(resume));
  }
  Load(site_, request.folder(), [resume = std::move(resume)](absl::StatusOr<WorkersPlace> loaded) {
    resume(loaded.status(), loaded.value_or(WorkersPlace()));
  });
}

void Checkpoints::OnFetch(const Errands::Request& request) {
  if (const checkpoint::Entry& entry = request.letter.errand().fetch(); IsResiduals(entry)) {
    return site_.errands.Reply(request, Letter::Of(site_.residuals.Export(request.id, entry)));
  }
  const StoredKey& key = *site_.store.at(request.id.name);
  Letter letter = Letter::Of(key.value()->Export());
  *letter.parcel.mutable_result()->mutable_key() = key.ToRecord();
  site_.errands.Reply(request, std::move(letter));
}

void Checkpoints::OnResume(const Errands::Request& request) {
  if (!reply_.emplace().ParseFromString(request.letter.data)) {
    return site_.context.FailOnMalformed(request.from, "reply");
  }
  site_.errands.Reply(request, Letter());
  AnswerIfResumed();
}

void Checkpoints::AnswerIfResumed() {
  if (answer_ && reply_) std::exchange(answer_, nullptr)(*std::exchange(reply_, std::nullopt));
}

}  // namespace gradkv
