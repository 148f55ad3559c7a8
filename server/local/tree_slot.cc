#include "server/local/tree_slot.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "server/local/countdown.h"
#include "tensor/status_macros.h"

namespace gradkv {

bool TreeSlot::Load(Bundle bundle) {
  bundle_ = std::move(bundle);
  AssignRoles();
  using std::ranges::all_of;
  return all_of(gpus_, [&](int gpu) { return lanes_[gpu].open; }) &&
         all_of(tree().edges, [&](Tree::Edge edge) { return through_host_.contains(edge); }) &&
         all_of(GpusThatStage(), [&](int gpu) { return lanes_[gpu].staging != nullptr; });
}

absl::Status TreeSlot::Open() {
  for (const int gpu : gpus_) {
    GRADKV_RETURN_IF_ERROR(Reserve(gpu));
    lanes_[gpu].open = true;
  }
  for (const auto [parent, child] : tree().edges) {
    through_host_[{parent, child}] = routes_[parent][child].kind == Route::Kind::kHostMemory ||
                                     !devices_[parent]->Reaches(*devices_[child]) ||
                                     !devices_[child]->Reaches(*devices_[parent]);
  }
  for (const int gpu : GpusThatStage()) {
    if (lanes_[gpu].staging != nullptr) continue;
    GRADKV_ASSIGN_OR_RETURN(lanes_[gpu].staging, devices_[gpu]->AllocateStaging(kStagingBytes));
  }
  return absl::OkStatus();
}

absl::Status TreeSlot::Reserve(int gpu) {
  Lane& lane = lanes_[gpu];
  if (lane.stream != nullptr) return absl::OkStatus();
  Device& device = *devices_[gpu];
  GRADKV_ASSIGN_OR_RETURN(DeviceMemory scratch, device.Allocate(kScratchBytes));
  GRADKV_ASSIGN_OR_RETURN(lane.ready, device.CreateEvent());
  GRADKV_ASSIGN_OR_RETURN(lane.stream, device.CreateStream());
  lane.scratch = std::move(scratch);
  return absl::OkStatus();
}

void TreeSlot::Start(Stream::Callback done) {
  if (from_host_) Upload();
  for (const int gpu : gpus_ | std::views::reverse) ReduceAt(gpu);
  Broadcast();
  if (to_host_) Stage(root());
  NotifyWhenIdle(std::move(done));
}

void TreeSlot::Deliver() const {
  if (to_host_) bundle_->DeliverToHost(lanes_[tree().root].staging.get());
}

TreeSlot::Column TreeSlot::Scratch(const Lane& lane, size_t index) const {
  return bundle_->PackedAt(lane.scratch.get() + index * capacity_);
}

TreeSlot::Column TreeSlot::PlaceForTotal(const Lane& lane) const {
  return lane.outputs.empty() || bundle_->is_fine_grained() ? Scratch(lane, 0) : lane.outputs[0];
}

void TreeSlot::AssignRoles() {
  gpus_.assign({tree().root});
  for (const Tree::Edge& edge : tree().edges) gpus_.push_back(edge.child);
  for (const int gpu : gpus_) static_cast<Role&>(lanes_[gpu]) = {};
  capacity_ = PieceCapacity(tree());

  const LocalPass& pass = bundle_->first_pass();
  from_host_ = pass.inputs.empty();
  to_host_ = pass.result != nullptr;
  for (size_t i = 0; i < pass.inputs.size(); ++i) {
    const std::optional<int> gpu = pass.inputs[i].gpu;
    if (gpu) lanes_[*gpu].inputs.push_back(bundle_->Input(i));
    from_host_ |= !gpu;
  }
  for (size_t i = 0; i < pass.outputs.size(); ++i) {
    const std::optional<int> gpu = pass.outputs[i].gpu;
    if (gpu) lanes_[*gpu].outputs.push_back(bundle_->Output(i));
    to_host_ |= !gpu;
  }
  for (const auto [parent, child] : tree().edges | std::views::reverse) {
    Lane& lane = lanes_[child];
    lane.feeds_output |= !lane.outputs.empty();
    lanes_[parent].feeds_output |= lane.feeds_output;
  }
}

std::vector<int> TreeSlot::GpusThatStage() const {
  std::vector<int> gpus;
  if (from_host_ || to_host_) gpus.push_back(tree().root);
  for (const Tree::Edge& edge : tree().edges) {
    if (through_host_.at(edge)) gpus.insert(gpus.end(), {edge.parent, edge.child});
  }
  return gpus;
}

// A source is the total already. Inputs in host memory become one more input of the root.
void TreeSlot::Upload() {
  Lane& lane = root();
  Column staged = bundle_->StageFromHost(lane.staging.get());
  if (bundle_->first_pass().inputs.empty()) {
    SetValue(lane, bundle_->Move(staged, PlaceForTotal(lane), *lane.stream));
    lane.staged = std::move(staged);
  } else {
    lane.inputs.insert(lane.inputs.begin(), bundle_->Move(staged, Scratch(lane, 0), *lane.stream));
  }
}

// Adds the children's values, which are queued already, to this GPU's inputs.
void TreeSlot::ReduceAt(int gpu) {
  Lane& lane = lanes_[gpu];
  std::vector<Column> terms;
  size_t fetched = 0;
  const auto make_room = [&] {
    if (terms.size() < Sum::kMaxTerms) return;
    terms = {bundle_->Add(terms, Scratch(lane, 0), *lane.stream)};
    fetched = 0;
  };
  for (Column& input : lane.inputs) {
    make_room();
    terms.push_back(std::move(input));
  }
  for (const auto [parent, child] : tree().edges) {
    Lane& from = lanes_[child];
    if (parent != gpu || !from.value) continue;
    make_room();
    terms.push_back(Fetch(from, through_host_.at({parent, child}), lane,
                          Scratch(lane, terms.empty() ? 0 : ++fetched)));
  }
  if (terms.empty()) return;
  if (terms.size() == 1 && (terms[0].packed || !bundle_->is_fine_grained())) {
    return SetValue(lane, std::move(terms[0]));
  }
  Column into = gpu == tree().root ? PlaceForTotal(lane) : Scratch(lane, 0);
  SetValue(lane, bundle_->Add(terms, std::move(into), *lane.stream));
}

// Overwriting a child's value, or its input, is safe here: the parent's `ready` comes after the
// parent's read of it.
void TreeSlot::Broadcast() {
  for (const auto [parent, child] : tree().edges) {
    Lane& lane = lanes_[child];
    if (!lane.feeds_output) continue;
    SetValue(lane,
             Fetch(lanes_[parent], through_host_.at({parent, child}), lane, PlaceForTotal(lane)));
  }
  for (const int gpu : gpus_) {
    Lane& lane = lanes_[gpu];
    for (Column& output : lane.outputs) bundle_->Move(*lane.value, std::move(output), *lane.stream);
  }
}

void TreeSlot::SetValue(Lane& lane, Column value) const {
  lane.value = std::move(value);
  lane.staged.reset();
  if (!tree().edges.empty()) lane.stream->Record(*lane.ready);
}

void TreeSlot::Stage(Lane& lane) const {
  if (lane.staged) return;
  lane.staged = bundle_->Move(*lane.value, bundle_->PackedAt(lane.staging.get()), *lane.stream);
  lane.stream->Record(*lane.ready);
}

TreeSlot::Column TreeSlot::Fetch(Lane& from, bool through_host, Lane& to, Column into) const {
  if (through_host) Stage(from);
  to.stream->Wait(*from.ready);
  return bundle_->Move(through_host ? *from.staged : *from.value, std::move(into), *to.stream);
}

void TreeSlot::NotifyWhenIdle(Stream::Callback done) {
  // This function is a part too, so that the slot is not reused while it still runs.
  const auto streams = std::make_shared<Countdown>(gpus_.size() + 1, std::move(done));
  for (const int gpu : gpus_) {
    Lane& lane = lanes_[gpu];
    if (lane.value) {
      lane.stream->Notify([streams](const absl::Status& status) { streams->Finish(status); });
    } else {
      streams->Finish(absl::OkStatus());
    }
  }
  streams->Finish(absl::OkStatus());
}

}  // namespace gradkv
