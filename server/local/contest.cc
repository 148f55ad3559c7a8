#include "server/local/contest.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/notification.h"
#include "server/local/ends.h"
#include "tensor/buffer.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

using Kind = Collective::Kind;

// Size classes are the powers of 4 between these.
constexpr size_t kSmallestClass = size_t{16} << 10;
constexpr size_t kLargestClass = size_t{64} << 20;

// In microseconds. The first run pays for plans, communicators and scratch memory.
absl::StatusOr<double> BestTime(absl::FunctionRef<void(LocalReducer::Done)> run) {
  constexpr int kRuns = 4;
  auto best = std::chrono::steady_clock::duration::max();
  for (int i = 0; i < kRuns; ++i) {
    absl::Status status;
    absl::Notification finished;
    const auto start = std::chrono::steady_clock::now();
    run([&](absl::Status outcome) {
      status = std::move(outcome);
      finished.Notify();
    });
    finished.WaitForNotification();
    GRADKV_RETURN_IF_ERROR(status);
    best = std::min(best, std::chrono::steady_clock::now() - start);
  }
  return std::chrono::duration<double, std::micro>(best).count();
}

}  // namespace

Contest::Class Contest::Class::Of(const LocalPass& pass) {
  size_t bytes = kSmallestClass;
  while (bytes < std::min(pass.bytes, kLargestClass)) bytes *= 4;
  return {GpusOf(pass), NcclTeam::KindOf(pass).value(), bytes};
}

void Contest::Run(LocalPass pass, LocalReducer& trees, LocalReducer::Done done) {
  Class of = Class::Of(pass);
  auto give = [this, &trees, pass = std::move(pass), done = std::move(done)](bool to_nccl) mutable {
    if (to_nccl) return nccl_.Run(std::move(pass), trees, std::move(done));
    trees.Run(std::move(pass), std::move(done));
  };
  if (const std::optional<bool> known = NcclWon(of)) return give(*known);
  judge_.Submit([this, &trees, of = std::move(of), give = std::move(give)]() mutable {
    give(Judge(of, trees));
  });
}

std::optional<bool> Contest::NcclWon(const Class& of) {
  const absl::MutexLock lock(mutex_);
  const auto found = nccl_won_.find(of);
  return found == nccl_won_.end() ? std::nullopt : std::optional(found->second);
}

bool Contest::Judge(const Class& of, LocalReducer& trees) {
  if (const std::optional<bool> known = NcclWon(of)) return *known;
  const absl::StatusOr<bool> won = Race(of, trees);
  if (!won.ok()) {
    options_.warn(absl::StrCat("trees are used instead of NCCL for ", of.bytes >> 10,
                               " KiB, since the two cannot be timed: ", won.status().message()));
  }
  const absl::MutexLock lock(mutex_);
  return nccl_won_[of] = won.value_or(false);
}

absl::StatusOr<bool> Contest::Race(const Class& of, LocalReducer& trees) {
  // Integers, because the memory is not initialized.
  LocalPass pass{.dtype = DType::kInt32, .bytes = of.bytes};
  std::vector<DeviceMemory> memory;
  for (const int gpu : of.gpus) {
    GRADKV_ASSIGN_OR_RETURN(memory.emplace_back(), devices_[gpu]->Allocate(of.bytes));
    if (of.kind != Kind::kBroadcast) pass.inputs.push_back({0, memory.back().get(), 1, gpu});
    if (of.kind != Kind::kReduce) pass.outputs.push_back({0, memory.back().get(), gpu});
  }
  const Buffer host = Buffer::Allocate(of.kind == Kind::kAllReduce ? 0 : of.bytes);
  if (of.kind == Kind::kReduce) pass.result = host.data();
  if (of.kind == Kind::kBroadcast) pass.source = host.Lend();

  GRADKV_ASSIGN_OR_RETURN(const double by_trees, BestTime([&](LocalReducer::Done done) {
                            trees.Run(pass, std::move(done));
                          }));
  GRADKV_ASSIGN_OR_RETURN(const double by_nccl, BestTime([&](LocalReducer::Done done) {
                            nccl_.Run(pass, trees, std::move(done));
                          }));
  if (!nccl_.usable()) return false;
  constexpr std::array<std::string_view, 3> kNames = {"all-reduce", "reduce", "broadcast"};
  options_.note(
      absl::StrFormat("%s of %d KiB on %d GPUs: trees take %.0f us and NCCL %.0f us, so %s",
                      kNames[static_cast<size_t>(of.kind)], of.bytes >> 10, of.gpus.size(),
                      by_trees, by_nccl, by_nccl < by_trees ? "NCCL is used" : "trees are used"));
  return by_nccl < by_trees;
}

}  // namespace gradkv
