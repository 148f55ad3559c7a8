#include "server/batches/dealing.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"

namespace gradkv {
namespace {

using BatchPlan = v1::BatchPlan;
using Range = std::pair<int64_t, int64_t>;
using Positions = std::vector<std::vector<int64_t>>;  // By rank.

// What is left of one epoch's order, as one sequence: *places* count through it from 0. Places from
// length() on are padding, or borrowed from later epochs.
class Stretch {
 public:
  Stretch(const Plan& plan, int64_t epoch, std::vector<Range> ranges)
      : plan_(plan), epoch_(epoch), ranges_(std::move(ranges)) {
    for (const auto& [begin, end] : ranges_) starts_.push_back(starts_.back() + end - begin);
  }

  int64_t epoch() const { return epoch_; }
  int64_t length() const { return starts_.back(); }
  int64_t full_steps() const { return length() / plan_.global_batch; }
  int64_t steps() const { return full_steps() + (TailSize() > 0 ? 1 : 0); }

  // Of the window after the full ones. It does not depend on the ranks' own batch sizes.
  int64_t TailSize() const {
    const int64_t rest = length() % plan_.global_batch;
    const int64_t ways = std::ssize(plan_.sizes);
    switch (plan_.proto.tail()) {
      case BatchPlan::TAIL_PAD:
        return std::min(plan_.global_batch, (rest + ways - 1) / ways * ways);
      case BatchPlan::TAIL_DROP:
        return rest / ways * ways;
      case BatchPlan::TAIL_WRAP:
        return rest > 0 ? plan_.global_batch : 0;
      default:
        return rest;
    }
  }

  // In the epoch's order, for a place below length().
  int64_t PositionOf(int64_t place) const {
    const size_t range = RangeOf(place);
    return ranges_[range].first + place - starts_[range];
  }

  // Appends the parts of the order that lie at these places.
  void AddLeft(Range places, v1::BatchPosition& position) const {
    const int64_t end = std::min(places.second, length());
    for (int64_t place = places.first; place < end;) {
      const int64_t count = std::min(end, starts_[RangeOf(place) + 1]) - place;
      v1::BatchPosition::Range& range = *position.add_left();
      range.set_begin(PositionOf(place));
      range.set_end(range.begin() + count);
      place += count;
    }
  }

 private:
  size_t RangeOf(int64_t place) const {
    return std::ranges::upper_bound(starts_, place) - starts_.begin() - 1;
  }

  const Plan& plan_;
  int64_t epoch_;
  std::vector<Range> ranges_;
  std::vector<int64_t> starts_ = {0};  // The place of each range, and the length.
};

bool Wraps(const Plan& plan) { return plan.proto.tail() == BatchPlan::TAIL_WRAP; }

Stretch FirstStretch(const Plan& plan) {
  std::vector<Range> ranges;
  for (const auto& range : plan.proto.start().left())
    ranges.emplace_back(range.begin(), range.end());
  if (ranges.empty()) ranges.emplace_back(0, plan.proto.size());
  return {plan, plan.proto.start().epoch(), std::move(ranges)};
}

int64_t StepsPerEpoch(const Plan& plan) {
  return Stretch(plan, 0, {{0, plan.proto.size()}}).steps();
}

// The stretch in which a step begins, and how many of its steps come before.
std::pair<Stretch, int64_t> Locate(const Plan& plan, int64_t step) {
  const Stretch first = FirstStretch(plan);
  if (step < first.steps()) return {first, step};
  const int64_t size = plan.proto.size();
  if (Wraps(plan)) {
    const int64_t beyond = (step * plan.global_batch) - first.length();
    const int64_t offset = beyond % size;
    return {{plan, first.epoch() + 1 + (beyond / size), {{offset % plan.global_batch, size}}},
            offset / plan.global_batch};
  }
  const int64_t later = step - first.steps();
  const int64_t per_epoch = StepsPerEpoch(plan);
  return {{plan, first.epoch() + 1 + (later / per_epoch), {{0, size}}}, later % per_epoch};
}

// Gives out `count` places from `first`, one to each rank in turn until it has its size.
Positions InTurn(int64_t first, int64_t count, std::span<const int64_t> sizes) {
  Positions places(sizes.size());
  std::vector<size_t> hungry(sizes.size());
  std::iota(hungry.begin(), hungry.end(), 0);
  for (int64_t given = 0; given < count;) {
    std::erase_if(hungry, [&](size_t rank) { return std::ssize(places[rank]) == sizes[rank]; });
    for (const size_t rank : hungry) {
      if (given < count) places[rank].push_back(first + given++);
    }
  }
  return places;
}

// Where each rank's block begins, and where the last one ends. A wrapped tail lies outside them.
std::vector<int64_t> BlockBounds(const Plan& plan, const Stretch& stretch) {
  const Positions tail = InTurn(0, Wraps(plan) ? 0 : stretch.TailSize(), plan.sizes);
  std::vector<int64_t> bounds = {0};
  for (size_t rank = 0; rank < plan.sizes.size(); ++rank) {
    bounds.push_back(bounds.back() + (stretch.full_steps() * plan.sizes[rank]) +
                     std::ssize(tail[rank]));
  }
  return bounds;
}

Positions PlacesOf(const Plan& plan, const Stretch& stretch, int64_t done,
                   std::span<const int64_t> sizes) {
  const bool tail = done == stretch.full_steps();
  Positions places =
      InTurn(done * plan.global_batch, tail ? stretch.TailSize() : plan.global_batch, sizes);
  if (plan.proto.deal() != BatchPlan::DEAL_BLOCK || (tail && Wraps(plan))) return places;
  const std::vector<int64_t> bounds = BlockBounds(plan, stretch);
  for (size_t rank = 0; rank < places.size(); ++rank) {
    std::iota(places[rank].begin(), places[rank].end(), bounds[rank] + (done * sizes[rank]));
  }
  return places;
}

v1::BatchPosition PositionAfter(const Plan& plan, const Stretch& stretch, int64_t done) {
  const int64_t size = plan.proto.size();
  v1::BatchPosition position;
  position.set_size(size);
  position.set_seed(plan.proto.seed());
  position.set_epoch(stretch.epoch());
  if (done == stretch.steps()) {
    const int64_t borrowed = Wraps(plan) ? (done * plan.global_batch) - stretch.length() : 0;
    position.set_epoch(stretch.epoch() + 1 + (borrowed / size));
    if (borrowed % size > 0)
      Stretch(plan, 0, {{0, size}}).AddLeft({borrowed % size, size}, position);
  } else if (plan.proto.deal() == BatchPlan::DEAL_BLOCK) {
    const std::vector<int64_t> bounds = BlockBounds(plan, stretch);
    for (size_t rank = 0; rank < plan.sizes.size(); ++rank) {
      stretch.AddLeft({bounds[rank] + (done * plan.sizes[rank]), bounds[rank + 1]}, position);
    }
    stretch.AddLeft({bounds.back(), stretch.length()}, position);
  } else {
    stretch.AddLeft({done * plan.global_batch, stretch.length()}, position);
  }
  return position;
}

double EpochDetail(const v1::BatchPosition& position) {
  int64_t seen = position.left().empty() ? 0 : position.size();
  for (const auto& range : position.left()) seen -= range.end() - range.begin();
  return static_cast<double>(position.epoch()) +
         (static_cast<double>(seen) / static_cast<double>(position.size()));
}

}  // namespace

int64_t StepsLeft(const Plan& plan, int64_t step) {
  const Stretch first = FirstStretch(plan);
  const int64_t per_epoch = StepsPerEpoch(plan);
  if (!plan.proto.has_end_epoch() && per_epoch > 0) return kEndless;
  if (plan.proto.has_end_epoch() && plan.proto.end_epoch() <= first.epoch()) return 0;
  const absl::int128 more_epochs =
      plan.proto.has_end_epoch() ? plan.proto.end_epoch() - first.epoch() - 1 : 0;
  const absl::int128 steps =
      Wraps(plan) ? (first.length() + more_epochs * plan.proto.size() + plan.global_batch - 1) /
                        plan.global_batch
                  : first.steps() + more_epochs * per_epoch;
  return static_cast<int64_t>(std::clamp<absl::int128>(steps - step, 0, kEndless));
}

EpochRange EpochsOf(const Plan& plan, int64_t step) {
  const auto [stretch, done] = Locate(plan, step);
  const int64_t borrowed = Wraps(plan) ? ((done + 1) * plan.global_batch) - stretch.length() : 0;
  const int64_t more = borrowed > 0 ? ((borrowed - 1) / plan.proto.size()) + 1 : 0;
  return {stretch.epoch(), stretch.epoch() + more};
}

v1::peer::GlobalBatch DealStep(const Plan& plan, int64_t step, std::span<const int64_t> sizes,
                               SampleAt sample_at) {
  const auto [stretch, done] = Locate(plan, step);
  const int64_t size = plan.proto.size();
  v1::peer::GlobalBatch global;
  v1::Batch& batch = *global.mutable_batch();
  for (const std::vector<int64_t>& places : PlacesOf(plan, stretch, done, sizes)) {
    int64_t padding = 0;
    for (const int64_t place : places) {
      const int64_t beyond = place - stretch.length();
      if (beyond < 0) {
        batch.add_global_indices(sample_at(stretch.epoch(), stretch.PositionOf(place)));
      } else if (Wraps(plan)) {
        batch.add_global_indices(sample_at(stretch.epoch() + 1 + (beyond / size), beyond % size));
      } else {
        batch.add_global_indices(sample_at(stretch.epoch(), beyond % size));
        ++padding;
      }
    }
    global.add_sizes(std::ssize(places));
    global.add_paddings(padding);
  }
  batch.set_steps_left(StepsLeft(plan, step));
  batch.set_global_size(batch.global_indices_size());
  batch.set_epoch(stretch.epoch());
  *batch.mutable_next() = PositionAfter(plan, stretch, done + 1);
  batch.set_previous_epoch_detail(EpochDetail(PositionAfter(plan, stretch, done)));
  batch.set_epoch_detail(EpochDetail(batch.next()));
  batch.set_is_new_epoch(batch.next().epoch() > stretch.epoch());
  return global;
}

v1::Batch SliceForRank(const v1::peer::GlobalBatch& global, int rank, bool whole) {
  const int part = global.sizes_size() == 1 ? 0 : rank;
  v1::Batch batch = global.batch();
  batch.set_offset(
      std::accumulate(global.sizes().begin(), global.sizes().begin() + part, int64_t{0}));
  const auto first = global.batch().global_indices().begin() + batch.offset();
  batch.mutable_indices()->Assign(first, first + global.sizes(part));
  batch.set_padding(global.paddings(part));
  if (!whole) batch.clear_global_indices();
  return batch;
}

}  // namespace gradkv
