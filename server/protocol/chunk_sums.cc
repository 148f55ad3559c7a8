#include "server/protocol/chunk_sums.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/codecs/codecs.h"
#include "server/protocol/wording.h"
#include "tensor/buffer.h"

namespace gradkv {

void ChunkSums::OnPartial(HostId from, const peer::Message& message) {
  const peer::Partial& partial = message.partial();
  const Rank rank{partial.rank()};
  absl::StatusOr<Signature> signature = Signature::Parse(partial.signature());
  if (!signature.ok() || !context_.view().Contains(rank) || context_.view().HostOf(rank) != from ||
      !std::isfinite(partial.weight()) || partial.weight() < 0) {
    return context_.FailOnMalformed(from, "partial");
  }
  const auto entry = sums_.try_emplace({RoundId::Of(message.header()), partial.chunk()}).first;
  if (!partial.passive()) {
    const absl::Status agreed =
        Agree(entry->first.first, partial, *std::move(signature), entry->second);
    if (!agreed.ok()) return context_.Fail(agreed);
    entry->second.priority = std::max(entry->second.priority, message.priority());
  }
  entry->second.partials.try_emplace(
      from,
      Partial{
          partial.weight(), message.data(), {partial.shapes().begin(), partial.shapes().end()}});
  AddIfComplete(entry);
}

absl::Status ChunkSums::Agree(const RoundId& id, const peer::Partial& partial, Signature signature,
                              Sum& sum) {
  const Rank rank{partial.rank()};
  const View& view = context_.view();
  if (sum.signature) {
    if (*sum.signature == signature) return absl::OkStatus();
    return Disagreement(view, id, sum.witness, *sum.signature, rank, signature);
  }
  const size_t bytes = signature.tensor.bytes();
  absl::Status reserved;
  if (signature.operation == peer::OPERATION_BROADCAST) {
    reserved =
        context_.budget().Grow(sum.reservation, 2 * std::min(bytes, view.plain_chunk_bytes()));
  } else if (bytes > 0) {
    reserved = memory_.Cover(id, bytes);
    if (reserved.ok()) {
      reserved = memory_.residuals().Cover(
          id, Residuals::Side::kTotal,
          {signature.tensor, signature.compression, partial.residuals_since()});
    }
  }
  if (!reserved.ok()) {
    return WithContext(absl::StrCat("in round ", id.round, " of ", Quote(id.name)), reserved);
  }
  sum.signature = std::move(signature);
  sum.witness = rank;
  return absl::OkStatus();
}

void ChunkSums::AddIfComplete(Sums::iterator entry) {
  const auto& [id, chunk] = entry->first;
  Sum& sum = entry->second;
  // Counting is enough: a host is not inactive before all the rounds that it joined are complete.
  const size_t expected = id.space == peer::Header::SPACE_KEY
                              ? context_.view().worker_hosts().size()
                              : context_.departures().active_hosts();
  if (!sum.signature || sum.partials.size() < expected) return;

  peer::Message message = context_.NewMessage(id);
  message.set_priority(sum.priority);
  peer::Total& total = *message.mutable_total();
  total.set_chunk(chunk);
  total.set_operation(sum.signature->operation);
  if (sum.signature->optimizer) *total.mutable_optimizer() = ToProto(*sum.signature->optimizer);
  for (const auto& [host, partial] : sum.partials) {
    total.set_weight(total.weight() + partial.weight);
    total.mutable_shapes()->Add(partial.shapes.begin(), partial.shapes.end());
  }
  const bool mean = sum.signature->reduce == Reduce::kMean;
  const bool encoded = sum.signature->compression.active();
  std::vector<CordTerm> terms;
  for (auto& [host, partial] : sum.partials) {
    if (partial.weight == 0) continue;
    terms.push_back({std::move(partial.data), mean ? partial.weight / total.weight() : 1});
    const size_t size = terms.back().data.size();
    if (!encoded && (size != terms.front().data.size() ||
                     size % ElementSize(sum.signature->tensor.dtype) != 0)) {
      return context_.FailOnMalformed(host, "partial");
    }
  }
  Sum whole = std::move(sums_.extract(entry).mapped());
  if (terms.empty() || terms.front().data.empty()) return SendTotal(whole, message);
  encoded ? AddEncoded(std::move(whole), std::move(terms), std::move(message))
          : AddPlain(std::move(whole), std::move(terms), std::move(message));
}

// Even a lone partial is copied: it may be a worker's own buffer, which goes back to the worker
// before the other hosts have received the total.
void ChunkSums::AddPlain(Sum sum, std::vector<CordTerm> terms, peer::Message message) {
  const DType dtype = sum.signature->tensor.dtype;
  const Buffer result = Buffer::Allocate(terms.front().data.size());
  const size_t read = result.size() * terms.size();
  const Buffer own =
      exchanges_.TakeInPlace(RoundId::Of(message.header()), message.total().chunk(), result.size());
  context_.Compute(
      read,
      [dtype, terms = std::move(terms), result, own] {
        CombineCords(dtype, result.size() / ElementSize(dtype), terms, result.data(), own.data());
      },
      [this, result, sum = std::move(sum), message = std::move(message)]() mutable {
        message.set_data(result.Lend());
        SendTotal(sum, message);
      });
}

void ChunkSums::AddEncoded(Sum sum, std::vector<CordTerm> terms, peer::Message message) {
  const HostId witness = context_.view().HostOf(sum.witness);
  const std::optional<Residuals::Owned> owned =
      memory_.residuals().OfTotal(RoundId::Of(message.header()), message.total().chunk());
  if (!owned) return context_.FailOnMalformed(witness, "partial");
  const Compression compression = sum.signature->compression;
  context_.Produce(
      owned->count * sizeof(float),
      [compression, owned = *owned, terms = std::move(terms)] {
        return EncodeTotal(compression, owned.count, terms, Floats(owned.residual));
      },
      [this, witness, sum = std::move(sum),
       message = std::move(message)](const absl::StatusOr<absl::Cord>& total) mutable {
        if (!total.ok()) return context_.FailOnMalformed(witness, "partial");
        message.set_data(*total);
        SendTotal(sum, message);
      });
}

void ChunkSums::SendTotal(const Sum& sum, const peer::Message& message) {
  for (const auto& [host, partial] : sum.partials) context_.Send(host, message);
}

void ChunkSums::OnHostInactive() {
  for (auto entry = sums_.begin(); entry != sums_.end();) AddIfComplete(entry++);
}

void ChunkSums::Forget(const RoundId& key) {
  const RoundId line = key.Line();
  auto entry = sums_.lower_bound({line, 0});
  while (entry != sums_.end() && entry->first.first.Line() == line) entry = sums_.erase(entry);
}

}  // namespace gradkv
