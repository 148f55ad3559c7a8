#include "server/protocol/gathers.h"

#include <algorithm>

#include "tensor/status_macros.h"

namespace gradkv {

void Gathers::SendPieces(const Call& call) {
  const size_t step = context_.view().proto().chunk_bytes();
  for (size_t offset = 0; offset < call.input.size(); offset += step) {
    peer::Message message = context_.NewMessage(*call.round);
    message.mutable_piece()->set_rank(Number(call.rank));
    message.mutable_piece()->set_offset(offset);
    message.set_data(call.input.Slice(offset, std::min(step, call.input.size() - offset)).Lend());
    context_.Send(context_.view().HostOf(call.root), std::move(message));
  }
}

absl::Status Gathers::Collect(const RoundId& id, const std::map<Rank, TensorSpec>& shapes,
                              Done done) {
  Collection& collection = collections_[id];
  for (const auto& [rank, spec] : shapes) collection.missing += spec.bytes();
  GRADKV_ASSIGN_OR_RETURN(collection.reservation, context_.budget().Reserve(collection.missing));
  collection.whole = Buffer::Allocate(collection.missing);
  size_t offset = 0;
  for (const auto& [rank, spec] : shapes) {
    collection.places[rank] = collection.whole.Slice(offset, spec.bytes());
    offset += spec.bytes();
  }
  collection.done = std::move(done);
  for (auto& [from, piece] : std::exchange(collection.early, {})) OnPiece(from, std::move(piece));
  FinishIfWhole(id);
  return absl::OkStatus();
}

void Gathers::OnPiece(HostId from, peer::Message message) {
  RoundId id = RoundId::Of(message.header());
  Collection& collection = collections_[id];
  if (!collection.done) {
    collection.early.emplace_back(from, std::move(message));
    return;
  }
  const auto place = collection.places.find(Rank{message.piece().rank()});
  const size_t offset = message.piece().offset();
  const size_t size = message.data().size();
  if (place == collection.places.end() || offset > place->second.size() ||
      size > place->second.size() - offset) {
    return context_.FailOnMalformed(from, "piece");
  }
  context_.Compute(
      size, [data = message.data(), to = place->second.data() + offset] { CopyCord(data, to); },
      [this, id = std::move(id), size, keep = collection.whole] {
        collections_[id].missing -= size;
        FinishIfWhole(id);
      });
}

void Gathers::FinishIfWhole(const RoundId& id) {
  if (collections_[id].missing > 0) return;
  Collection collection = std::move(collections_.extract(id).mapped());
  std::move(collection.done)(collection.whole);
}

}  // namespace gradkv
