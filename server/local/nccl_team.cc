#include "server/local/nccl_team.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "server/local/ends.h"
#include "server/local/scales.h"
#include "tensor/buffer.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

using Kind = Collective::Kind;

constexpr absl::Duration kPollInterval = absl::Milliseconds(10);

std::vector<Term> ScaledInputs(const LocalPass& pass) {
  std::vector<Term> terms;
  terms.reserve(pass.inputs.size());
  for (const LocalPass::Input& input : pass.inputs) terms.push_back({input.data, input.weight});
  WeightsToScales(pass.reduce, terms);
  return terms;
}

template <typename End>
bool OneOnEach(const std::vector<End>& ends, const std::set<int>& gpus) {
  return ends.size() == gpus.size() && std::ranges::all_of(gpus, [&](int gpu) {
           return std::ranges::count(ends, std::optional(gpu), &End::gpu) == 1;
         });
}

}  // namespace

std::optional<Kind> NcclTeam::KindOf(const LocalPass& pass) {
  const std::set<int> gpus = GpusOf(pass);
  const bool up = OneOnEach(pass.inputs, gpus);
  const bool down = OneOnEach(pass.outputs, gpus) && pass.result == nullptr;
  const auto can_scale = [&](const Term& term) { return NcclCanScale(pass.dtype, term.scale); };
  if (pass.bytes == 0 || !std::ranges::all_of(ScaledInputs(pass), can_scale)) return std::nullopt;
  if (up && down) return Kind::kAllReduce;
  if (pass.bytes > kStagingBytes) return std::nullopt;
  if (up && pass.outputs.empty() && pass.result != nullptr) return Kind::kReduce;
  if (down && pass.inputs.empty() && !pass.source.empty()) return Kind::kBroadcast;
  return std::nullopt;
}

size_t NcclTeam::StagedBytes(const LocalPass& pass) {
  constexpr size_t kAlignment = 16;
  if (!pass.inputs.empty() && !pass.outputs.empty()) return 0;
  return (pass.bytes + kAlignment - 1) / kAlignment * kAlignment;
}

absl::StatusOr<NcclTeam> NcclTeam::Create(std::unique_ptr<NcclClique> clique,
                                          const std::set<int>& gpus, const Devices& devices) {
  NcclTeam team;
  team.clique_ = std::move(clique);
  GRADKV_ASSIGN_OR_RETURN(team.staging_, devices[*gpus.begin()]->AllocateStaging(kStagingBytes));
  for (const int gpu : gpus) {
    team.ranks_[gpu] = static_cast<int>(team.streams_.size());
    GRADKV_ASSIGN_OR_RETURN(team.scratch_.emplace_back(), devices[gpu]->Allocate(kStagingBytes));
    GRADKV_ASSIGN_OR_RETURN(team.streams_.emplace_back(), devices[gpu]->CreateStream());
  }
  return team;
}

absl::Status NcclTeam::Run(std::span<const LocalPass> passes, absl::Duration timeout) {
  std::vector<Collective> collectives;
  std::vector<std::byte*> staged;
  for (size_t offset = 0; const LocalPass& pass : passes) {
    collectives.push_back(Prepare(pass, offset));
    staged.push_back(staging_.get() + offset);
    offset += StagedBytes(pass);
  }
  const absl::Status queued = clique_->Queue(collectives, streams_);
  for (size_t i = 0; i < passes.size() && queued.ok(); ++i) {
    if (passes[i].result == nullptr) continue;
    const int root = collectives[i].root;
    streams_[root]->Copy(collectives[i].ranks[root].output, passes[i].bytes, staged[i]);
  }
  GRADKV_RETURN_IF_ERROR(Await(queued, timeout));
  for (size_t i = 0; i < passes.size(); ++i) {
    if (passes[i].result != nullptr) std::memcpy(passes[i].result, staged[i], passes[i].bytes);
  }
  return absl::OkStatus();
}

// The ranks take turns at being the root, so that each uses its own link to the host.
Collective NcclTeam::Prepare(const LocalPass& pass, size_t offset) {
  Collective collective{.kind = KindOf(pass).value(),
                        .dtype = pass.dtype,
                        .count = pass.bytes / ElementSize(pass.dtype),
                        .root = static_cast<int>(pass.chunk % ranks_.size()),
                        .ranks = std::vector<Collective::Rank>(ranks_.size())};
  for (size_t i = 0; const Term& term : ScaledInputs(pass)) {
    collective.ranks[ranks_.at(*pass.inputs[i++].gpu)] = {.input = term.data, .scale = term.scale};
  }
  for (const LocalPass::Output& output : pass.outputs) {
    collective.ranks[ranks_.at(*output.gpu)].output = output.data;
  }
  Collective::Rank& root = collective.ranks[collective.root];
  if (collective.kind == Kind::kReduce) root.output = scratch_[collective.root].get() + offset;
  if (collective.kind == Kind::kBroadcast) {
    CopyCord(pass.source, staging_.get() + offset);
    streams_[collective.root]->Copy(staging_.get() + offset, pass.bytes, root.output);
    root.input = root.output;
  }
  return collective;
}

// Ranks wait for each other on their GPUs, so when one fails only an abort ends the others.
absl::Status NcclTeam::Await(absl::Status status, absl::Duration timeout) {
  absl::Mutex mutex;
  size_t busy = streams_.size();
  for (const std::unique_ptr<Stream>& stream : streams_) {
    stream->Notify([&](const absl::Status& outcome) {
      const absl::MutexLock lock(mutex);
      status.Update(outcome);
      --busy;
    });
  }
  const auto idle = [&] { return busy == 0; };
  const auto decided = [&] { return busy == 0 || !status.ok(); };
  bool failed = false;
  bool finished = false;
  for (absl::Duration waited; !failed && !finished; waited += kPollInterval) {
    mutex.LockWhenWithTimeout(absl::Condition(&decided), kPollInterval);
    finished = idle();
    mutex.unlock();
    const absl::Status polled = clique_->Poll();  // Not under a lock that a callback takes.
    const absl::MutexLock lock(mutex);
    status.Update(polled);
    if (!finished && waited >= timeout) {
      status.Update(absl::InternalError(
          absl::StrCat("NCCL did not finish in ", absl::FormatDuration(timeout))));
    }
    failed = !status.ok();
  }
  if (failed) clique_->Abort();
  const absl::MutexLock lock(mutex, absl::Condition(&idle));
  return status;
}

}  // namespace gradkv
