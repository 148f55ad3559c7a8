#include "server/local/tree_slot.h"

#include <cstring>
#include <ranges>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "server/local/countdown.h"
#include "server/local/scales.h"
#include "tensor/buffer.h"
#include "tensor/kernels.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

using Terms = absl::InlinedVector<Term, Stream::kMaxTerms>;

}  // namespace

void TreeSlot::Start(const Piece& piece, Stream::Callback done) {
  piece_ = piece;
  gpus_.assign({tree().root});
  for (const Tree::Edge& edge : tree().edges) gpus_.push_back(edge.child);
  if (absl::Status status = OpenLanes(); !status.ok()) return std::move(done)(std::move(status));

  if (pass().inputs.empty()) {
    StageSource();
  } else {
    for (const int gpu : gpus_ | std::views::reverse) {
      StageInputs(gpu);
      ReduceAt(gpu);
    }
  }
  Broadcast();
  NotifyWhenIdle(std::move(done));
}

void TreeSlot::Deliver() const {
  const auto deliver = [&](int gpu, std::byte* to) {
    std::memcpy(to + piece_.offset, lanes_[gpu].staging.get(), piece_.bytes);
  };
  if (pass().result != nullptr) deliver(tree().root, pass().result);
  for (const LocalPass::Output& output : pass().outputs) deliver(GpuOf(output.worker), output.data);
}

int TreeSlot::GpuOf(int worker) const {
  CHECK_LT(static_cast<size_t>(worker), piece_.placement.worker_gpus.size());
  return piece_.placement.worker_gpus[worker];
}

absl::Status TreeSlot::OpenLanes() {
  for (const int gpu : gpus_) {
    Lane& lane = lanes_[gpu];
    lane.weight = 0;
    lane.has_output = lane.feeds_output = false;
    if (lane.stream != nullptr) continue;
    Device& device = *devices_[gpu];
    GRADKV_ASSIGN_OR_RETURN(lane.staging, device.AllocateStaging(kPieceBytes));
    GRADKV_ASSIGN_OR_RETURN(lane.value, device.Allocate(kPieceBytes));
    GRADKV_ASSIGN_OR_RETURN(lane.inbox, device.Allocate((Stream::kMaxTerms - 1) * kPieceBytes));
    GRADKV_ASSIGN_OR_RETURN(lane.ready, device.CreateEvent());
    GRADKV_ASSIGN_OR_RETURN(lane.stream, device.CreateStream());
  }
  return absl::OkStatus();
}

// Workers that share a GPU are reduced on their way into its staging buffer, so scratch memory
// does not grow with their number.
void TreeSlot::StageInputs(int gpu) {
  Terms terms;
  for (const LocalPass::Input& input : pass().inputs) {
    if (GpuOf(input.worker) == gpu) terms.push_back({input.data + piece_.offset, input.weight});
  }
  if (terms.empty()) return;
  Lane& lane = lanes_[gpu];
  lane.weight = WeightsToScales(pass().reduce, terms);
  std::byte* const staging = lane.staging.get();
  Combine(pass().dtype, elements(), terms, {&staging, 1});
  lane.stream->Copy(staging, piece_.bytes, lane.value.get());
}

void TreeSlot::StageSource() {
  Lane& root = lanes_[tree().root];
  if (pass().source.empty()) {
    std::memset(root.staging.get(), 0, piece_.bytes);
  } else {
    CHECK_EQ(pass().source.size(), pass().bytes);
    CopyCord(pass().source.Subcord(piece_.offset, piece_.bytes), root.staging.get());
  }
  root.stream->Copy(root.staging.get(), piece_.bytes, root.value.get());
  root.stream->Record(*root.ready);
}

// Adds the children's values, which are queued already, to this GPU's.
void TreeSlot::ReduceAt(int gpu) {
  Lane& lane = lanes_[gpu];
  Terms terms;
  const auto add = [&] {
    lane.weight = WeightsToScales(pass().reduce, terms);
    if (terms.size() > 1) lane.stream->Add(pass().dtype, elements(), terms, lane.value.get());
    terms = {{lane.value.get(), lane.weight}};
  };
  if (lane.weight > 0) terms.push_back({lane.value.get(), lane.weight});
  for (const auto [parent, child] : tree().edges) {
    if (parent != gpu || lanes_[child].weight == 0) continue;
    if (terms.size() == Stream::kMaxTerms) add();
    std::byte* const into =
        terms.empty() ? lane.value.get() : lane.inbox.get() + (terms.size() - 1) * kPieceBytes;
    Fetch(lanes_[child], lane, into);
    terms.push_back({into, lanes_[child].weight});
  }
  if (terms.empty()) return;
  add();
  lane.stream->Record(*lane.ready);
}

// Overwriting a child's value is safe here: the parent's `ready` comes after its read of it.
void TreeSlot::Broadcast() {
  lanes_[tree().root].has_output = pass().result != nullptr;
  for (const LocalPass::Output& output : pass().outputs) {
    Lane& lane = lanes_[GpuOf(output.worker)];
    lane.has_output = lane.feeds_output = true;
  }
  for (const auto [parent, child] : tree().edges | std::views::reverse) {
    lanes_[parent].feeds_output |= lanes_[child].feeds_output;
  }
  for (const auto [parent, child] : tree().edges) {
    Lane& lane = lanes_[child];
    if (!lane.feeds_output) continue;
    Fetch(lanes_[parent], lane, lane.value.get());
    lane.stream->Record(*lane.ready);
  }
  for (const int gpu : gpus_) {
    Lane& lane = lanes_[gpu];
    if (lane.has_output) lane.stream->Copy(lane.value.get(), piece_.bytes, lane.staging.get());
  }
}

void TreeSlot::Fetch(const Lane& from, Lane& to, std::byte* into) const {
  to.stream->Wait(*from.ready);
  to.stream->Copy(from.value.get(), piece_.bytes, into);
}

void TreeSlot::NotifyWhenIdle(Stream::Callback done) {
  // This function is a part too, so that the slot is not reused while it still runs.
  const auto streams = std::make_shared<Countdown>(gpus_.size() + 1, std::move(done));
  for (const int gpu : gpus_) {
    Lane& lane = lanes_[gpu];
    if (gpu == tree().root || lane.weight > 0 || lane.feeds_output) {
      lane.stream->Notify([streams](const absl::Status& status) { streams->Finish(status); });
    } else {
      streams->Finish(absl::OkStatus());
    }
  }
  streams->Finish(absl::OkStatus());
}

}  // namespace gradkv
