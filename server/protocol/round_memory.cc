#include "server/protocol/round_memory.h"

#include <algorithm>
#include <utility>

#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// The tables that know a name, so that even empty tensors count.
constexpr size_t kBookkeeping = 512;

}  // namespace

RoundMemory::RoundMemory(Context& context)
    : context_(context),
      inline_workers_(std::ranges::count_if(context.view().host(context.self()).workers(),
                                            &peer::Worker::inline_data)) {}

absl::Status RoundMemory::Cover(const RoundId& id, size_t bytes, size_t copies) {
  RoundId name = id.Line();
  if (const auto found = lines_.find(name); found != lines_.end()) {
    Line& line = found->second;
    if (bytes <= line.tensor_bytes) return absl::OkStatus();
    GRADKV_RETURN_IF_ERROR(context_.budget().Grow(line.reservation, Footprint(id, bytes)));
    line.tensor_bytes = bytes;
    return absl::OkStatus();
  }
  GRADKV_ASSIGN_OR_RETURN(Reservation reservation,
                          context_.budget().Reserve(Footprint(id, bytes) + copies * bytes));
  lines_[std::move(name)] = {bytes, std::move(reservation)};
  return absl::OkStatus();
}

absl::Status RoundMemory::Cover(const RoundId& id, const KeyDefinition& key) {
  const bool elastic = context_.view().elastic();
  // Each worker's sum, and the staged result.
  const size_t copies = elastic && key.replicated() ? context_.local_ranks().size() + 1 : 0;
  GRADKV_RETURN_IF_ERROR(Cover(id, key.table ? 0 : key.tensor.bytes(), copies));
  if (elastic && !key.replicated()) return absl::OkStatus();  // All its pushes have retry ids.
  return residuals_.CoverBoth(id, {key.tensor, key.rule.compression});
}

void RoundMemory::Release(const RoundId& id) {
  lines_.erase(id.Line());
  residuals_.Release(id);
}

void RoundMemory::ReleaseIf(absl::FunctionRef<bool(const RoundId&)> unwanted) {
  for (auto line = lines_.begin(); line != lines_.end();) {
    if (const RoundId id = (line++)->first; unwanted(id)) Release(id);
  }
}

size_t RoundMemory::Footprint(const RoundId& id, size_t bytes) const {
  const View& view = context_.view();
  const bool alone = view.hosts().size() == 1;
  size_t total = kBookkeeping + id.name.size() + inline_workers_ * bytes;
  // Each chunk is first a partial on its way out, and then a total on its way in. An all-reduce on
  // one host goes straight from the workers' buffers back into them.
  if (!context_.local_ranks().empty() && (!alone || id.space == peer::Header::SPACE_KEY)) {
    total += bytes;
  }
  // An owner holds every host's partial, and their sum. A size that is refused anyway is not laid
  // out, which takes time and memory for each chunk.
  if (!alone) {
    const double share = view.host(context_.self()).share();
    const auto estimate = static_cast<size_t>(share * static_cast<double>(bytes));
    const size_t owned =
        total + estimate > context_.budget().limit()
            ? estimate
            : std::max(view.Layout(id.name, bytes).BytesOwnedBy(context_.self()),
                       view.PlainLayout(id.name, bytes).BytesOwnedBy(context_.self()));
    total += owned * (view.worker_hosts().size() + 1);
  }
  return total;
}

}  // namespace gradkv
