#include "server/local/nccl_executor.h"

#include <cstddef>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/local/ends.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr size_t kMostInGroup = 128;
constexpr size_t kMostTeams = 4;  // A communicator holds much of its GPU's memory.

}  // namespace

void NcclExecutor::Run(LocalPass pass, LocalReducer& trees, LocalReducer::Done done) {
  const absl::MutexLock lock(mutex_);
  waiting_.push_back({GpusOf(pass), std::move(pass), &trees, std::move(done)});
  thread_.Submit([this] { RunGroup(TakeGroup()); });
}

std::vector<NcclExecutor::Task> NcclExecutor::TakeGroup() {
  const absl::MutexLock lock(mutex_);
  std::vector<Task> group;
  for (size_t staged = 0; !waiting_.empty() && group.size() < kMostInGroup; waiting_.pop_front()) {
    Task& next = waiting_.front();
    staged += NcclTeam::StagedBytes(next.pass);
    if (!group.empty() && (next.gpus != group[0].gpus || staged > NcclTeam::kStagingBytes)) break;
    group.push_back(std::move(next));
  }
  return group;
}

void NcclExecutor::RunGroup(std::vector<Task> tasks) {
  if (tasks.empty()) return;
  const std::set<int>& gpus = tasks.front().gpus;
  if (usable_ && !teams_.contains(gpus)) {
    if (const absl::Status opened = OpenTeam(gpus); !opened.ok()) GiveUp(opened);
  }
  if (!usable_) {
    for (Task& task : tasks) task.trees->Run(std::move(task.pass), std::move(task.done));
    return;
  }
  std::vector<LocalPass> passes;
  passes.reserve(tasks.size());
  for (Task& task : tasks) passes.push_back(std::move(task.pass));
  // Trees cannot take over from a failure here, since inputs may have been overwritten.
  const absl::Status status = teams_.at(gpus).Run(passes, options_.nccl_timeout);
  if (!status.ok()) GiveUp(status);
  passes.clear();  // Whoever `done` wakes may want to reuse the memory behind a source.
  for (Task& task : tasks) std::move(task.done)(status);
}

absl::Status NcclExecutor::OpenTeam(const std::set<int>& gpus) {
  if (teams_.size() == kMostTeams) teams_.clear();
  std::vector<int> cards;
  cards.reserve(gpus.size());
  for (const int gpu : gpus) cards.push_back(cards_[gpu]);
  GRADKV_ASSIGN_OR_RETURN(std::unique_ptr<NcclClique> clique, library_->Join(cards));
  GRADKV_ASSIGN_OR_RETURN(NcclTeam team, NcclTeam::Create(std::move(clique), gpus, devices_));
  teams_.emplace(gpus, std::move(team));
  options_.note(absl::StrCat("NCCL joins GPUs ", absl::StrJoin(cards, ",")));
  return absl::OkStatus();
}

void NcclExecutor::GiveUp(const absl::Status& why) {
  usable_ = false;
  teams_.clear();
  options_.warn(absl::StrCat("trees are used instead of NCCL from now on: ", why.message()));
}

}  // namespace gradkv
