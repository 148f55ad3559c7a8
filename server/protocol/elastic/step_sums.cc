#include "server/protocol/elastic/step_sums.h"

#include <algorithm>
#include <array>
#include <memory>

#include "tensor/kernels.h"

namespace gradkv {

void StepSums::Add(const CallPtr& call, const StoredKey& key) {
  OfKey& pushed = keys_[call->name];
  pushed.priority = std::max(pushed.priority, call->priority);
  auto answer = [this, call, round = key.next_round()] {
    v1::Reply reply;
    reply.set_round(round);
    context_.calls().Answer(*call, std::move(reply));
  };
  if (key.table() != nullptr) return AddRows(call, key, pushed.rows[call->rank], answer);
  AddDense(call, key, pushed.dense[call->rank], answer);
}

void StepSums::AddDense(const CallPtr& call, const StoredKey& key, OfKey::Dense& sum,
                        Context::Then done) {
  const double before = std::exchange(sum.weight, sum.weight + call->weight);
  sum.values = Room(call->name, call->rank, key.spec().bytes());
  if (call->weight == 0 || sum.values.size() == 0) return std::move(done)();
  const bool mean = key.rule().reduce == Reduce::kMean;
  const double old_scale = mean ? before / sum.weight : 1;
  const double new_scale = mean ? call->weight / sum.weight : 1;
  const DType dtype = key.spec().dtype;
  const ChunkLayout layout = context_.view().Layout(call->name, sum.values.size());
  const auto left =
      std::make_shared<std::pair<size_t, Context::Then>>(layout.count(), std::move(done));
  const auto count_down = [left] {
    if (--left->first == 0) std::move(left->second)();
  };
  for (size_t chunk = 0; chunk < layout.count(); ++chunk) {
    const Buffer to = sum.values.Slice(layout.offset(chunk), layout.size(chunk));
    const auto add = [=, this](const Buffer& from) {
      context_.Compute(
          to.size(),
          [=] {
            if (before == 0) return CopyCord(from.Lend(), to.data());
            const std::array<CordTerm, 2> terms = {
                {{to.Lend(), old_scale}, {from.Lend(), new_scale}}};
            CombineCords(dtype, to.size() / ElementSize(dtype), terms, to.data());
          },
          count_down);
    };
    const Buffer from = call->input.Slice(layout.offset(chunk), layout.size(chunk));
    if (!call->input.gpu()) {
      add(from);
      continue;
    }
    const Buffer copy = before == 0 ? to : Buffer::Allocate(to.size());
    context_.Pass(
        {.dtype = dtype,
         .bytes = to.size(),
         .chunk = chunk,
         .chunk_count = layout.count(),
         .inputs = {{context_.view().PlaceOnHost(call->rank), from.data(), 1, call->input.gpu()}},
         .result = copy.data()},
        [add, count_down, copy, from, before] { before == 0 ? count_down() : add(copy); });
  }
}

void StepSums::AddRows(const CallPtr& call, const StoredKey& key, std::vector<ScaledRows>& lists,
                       Context::Then done) {
  if (call->weight == 0) return std::move(done)();
  const absl::StatusOr<Buffer> copy = context_.budget().Allocate(call->input.size());
  if (!copy.ok()) return context_.calls().Refuse(*call, copy.status());
  lists.push_back({{*copy, key.spec().bytes()}, call->weight});
  context_.Compute(
      copy->size(),
      [from = call->input, to = *copy] { std::copy_n(from.data(), from.size(), to.data()); },
      std::move(done));
}

bool StepSums::HasPushed(Rank rank, const std::string& name) const {
  const auto found = keys_.find(name);
  return found != keys_.end() && found->second.dense.contains(rank);
}

Buffer StepSums::Room(const std::string& name, Rank rank, size_t bytes) {
  const auto [room, is_new] = rooms_.try_emplace({name, rank});
  if (is_new) room->second = Buffer::Allocate(bytes);
  return room->second;
}

}  // namespace gradkv
