#ifndef GRADKV_SERVER_PROTOCOL_CONTEXT_H_
#define GRADKV_SERVER_PROTOCOL_CONTEXT_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/protocol/actions.h"
#include "server/protocol/departures.h"
#include "server/protocol/pending_calls.h"
#include "server/protocol/view.h"
#include "server/store/memory_budget.h"

namespace gradkv {

// What the parts of one daemon's protocol share, and their only way to act. Nothing here calls
// back before it returns.
class Context {
 public:
  // For Compute: work that waits for a disk, and so must not hold up arithmetic.
  static constexpr size_t kBlocking = SIZE_MAX;

  using Then = absl::AnyInvocable<void() &&>;

  Context(View view, HostId self, MemoryBudget& budget);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const View& view() const { return view_; }
  HostId self() const { return self_; }
  std::span<const Rank> local_ranks() const { return view_.RanksOn(self_); }
  MemoryBudget& budget() { return budget_; }
  Departures& departures() { return departures_; }
  const Departures& departures() const { return departures_; }
  PendingCalls& calls() { return calls_; }
  const PendingCalls& calls() const { return calls_; }
  CallOrder& order() { return order_; }

  // In an elastic job: how many steps this host has applied.
  uint64_t step() const { return step_; }
  void FinishStep();

  // With its whole header.
  peer::Message NewMessage(const RoundId& id = {}) const;

  // This host may be among the receivers.
  void Send(HostId to, peer::Message message);
  void Send(std::span<const HostId> to, const peer::Message& message);

  // `then` runs after the work, unless the job has failed. Either way it lives until the work is
  // done, so it is what keeps the work's memory alive.
  void Compute(size_t bytes, absl::AnyInvocable<void() &&> work, Then then);
  void Pass(LocalPass pass, Then then);

  // Compute, for work that returns what `then` takes.
  template <typename Work, typename Use>
  void Produce(size_t bytes, Work work, Use then) {
    auto result = std::make_unique<std::optional<std::invoke_result_t<Work>>>();
    auto* place = result.get();
    Compute(
        bytes, [work = std::move(work), place]() mutable { place->emplace(std::move(work)()); },
        [then = std::move(then), result = std::move(result)]() mutable {
          std::move(then)(std::move(**result));
        });
  }

  // Ends the job. The first cause counts.
  void Fail(const absl::Status& cause) { failure_.Update(cause); }
  void FailOnMalformed(HostId from, std::string_view what);
  const absl::Status& failure() const { return failure_; }

  // For the protocol that owns this, and none of its parts.
  std::optional<peer::Message> TakeOwnMessage();
  void FinishTask(uint64_t id);
  bool has_tasks() const { return !tasks_.empty(); }
  Actions TakeActions();

 private:
  const View view_;
  const HostId self_;
  MemoryBudget& budget_;
  Departures departures_;
  uint64_t step_ = view_.proto().step();
  Actions actions_;
  CallOrder order_;
  PendingCalls calls_;
  std::deque<peer::Message> own_messages_;
  absl::flat_hash_map<uint64_t, Then> tasks_;
  uint64_t last_task_ = 0;
  absl::Status failure_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_CONTEXT_H_
