#include "server/protocol/homes/staleness.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/protocol/wording.h"

namespace gradkv {

std::vector<int64_t>& Staleness::PushesOf(const RoundId& key) {
  if (!pushes_.contains(key)) Forget(key.name);  // A load has replaced it.
  return pushes_.try_emplace(key, context_.view().world_size()).first->second;
}

void Staleness::Forget(const std::string& key) {
  pushes_.erase(pushes_.lower_bound({peer::Header::SPACE_KEY, key}),
                pushes_.upper_bound({peer::Header::SPACE_KEY, key, UINT64_MAX}));
}

void Staleness::CountPush(const RoundId& key, Rank rank) {
  ++PushesOf(key)[Number(rank)];
  Release(waiting_.lower_bound(key), waiting_.upper_bound(key), absl::InfinitePast());
}

void Staleness::Await(const RoundId& key, Rank rank, int64_t bound, absl::Duration timeout,
                      absl::Time now, Go go) {
  const int64_t least = PushesOf(key)[Number(rank)] - bound;
  if (context_.departures().gone(rank) || !FindLaggard(key, least)) {
    return std::move(go)(absl::OkStatus());
  }
  waiting_.emplace(key, Waiter{least, timeout, now + timeout, std::move(go)});
}

void Staleness::OnDeparture() { Release(waiting_.begin(), waiting_.end(), absl::InfinitePast()); }

void Staleness::OnTick(absl::Time now) { Release(waiting_.begin(), waiting_.end(), now); }

std::optional<Rank> Staleness::FindLaggard(const RoundId& key, int64_t least) {
  const std::vector<int64_t>& pushes = PushesOf(key);
  const Departures& departures = context_.departures();
  for (int number = 0; number < std::ssize(pushes); ++number) {
    const Rank rank{number};
    if (pushes[number] < least && !departures.gone(rank)) return rank;
  }
  return std::nullopt;
}

void Staleness::Release(Waiting::iterator first, Waiting::iterator last, absl::Time now) {
  std::vector<std::pair<Go, absl::Status>> released;
  while (first != last) {
    auto& [key, waiter] = *first;
    absl::Status status;
    if (const std::optional<Rank> laggard = FindLaggard(key, waiter.least)) {
      if (now < waiter.deadline) {
        ++first;
        continue;
      }
      status = absl::DeadlineExceededError(
          absl::StrCat(context_.view().Describe(*laggard), " has made ",
                       PushesOf(key)[Number(*laggard)], " pushes after ", InSeconds(waiter.timeout),
                       ", and the key's staleness needs ", waiter.least));
    }
    released.emplace_back(std::move(waiter.go), std::move(status));
    first = waiting_.erase(first);
  }
  for (auto& [go, status] : released) std::move(go)(status);
}

}  // namespace gradkv
