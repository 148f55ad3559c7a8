#include "server/protocol/elastic/step_sums.h"

#include <algorithm>
#include <array>
#include <memory>

#include "server/protocol/residuals.h"
#include "tensor/kernels.h"

namespace gradkv {
namespace {

// How one push goes into a worker's sum.
struct Blend {
  void Apply(const Buffer& from, const Buffer& to, float* wide) const {
    if (first) return CopyCord(from.Lend(), to.data());
    const size_t count = to.size() / ElementSize(dtype);
    if (wide == nullptr) {
      const std::array<CordTerm, 2> terms = {{{to.Lend(), old_scale}, {from.Lend(), new_scale}}};
      return CombineCords(dtype, count, terms, to.data());
    }
    if (widens) ConvertToFloat(dtype, to.data(), count, wide);
    std::vector<float> added(count);
    ConvertToFloat(dtype, from.data(), count, added.data());
    for (size_t i = 0; i < count; ++i)
      wide[i] = static_cast<float>(wide[i] * old_scale + added[i] * new_scale);
    ConvertFromFloat(wide, count, dtype, to.data());
  }

  DType dtype;
  bool first;
  bool widens;
  double old_scale;
  double new_scale;
};

}  // namespace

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
  const DType dtype = key.spec().dtype;
  const bool has_data = call->weight > 0 && key.spec().bytes() > 0;
  const bool widens = has_data && sum.weight > 0 && ElementSize(dtype) < sizeof(float) && !sum.wide;
  if (widens) {
    const absl::StatusOr<Buffer> wide =
        context_.budget().Allocate(key.spec().elements() * sizeof(float));
    if (!wide.ok()) return context_.calls().Refuse(*call, wide.status());
    sum.wide = *wide;
  }
  const double before = std::exchange(sum.weight, sum.weight + call->weight);
  sum.values = Room(call->name, call->rank, key.spec().bytes());
  if (!has_data) return std::move(done)();
  const bool mean = key.rule().reduce == Reduce::kMean;
  const Blend blend{dtype, before == 0, widens, mean ? before / sum.weight : 1,
                    mean ? call->weight / sum.weight : 1};
  const ChunkLayout layout = context_.view().Layout(call->name, sum.values.size());
  const auto left =
      std::make_shared<std::pair<size_t, Context::Then>>(layout.count(), std::move(done));
  const auto count_down = [left] {
    if (--left->first == 0) std::move(left->second)();
  };
  for (size_t chunk = 0; chunk < layout.count(); ++chunk) {
    const Buffer to = sum.values.Slice(layout.offset(chunk), layout.size(chunk));
    float* wide =
        sum.wide ? Floats(*sum.wide) + layout.offset(chunk) / ElementSize(dtype) : nullptr;
    const auto add = [=, this](const Buffer& from) {
      context_.Compute(to.size(), [=] { blend.Apply(from, to, wide); }, count_down);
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
