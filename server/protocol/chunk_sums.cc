#include "server/protocol/chunk_sums.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "server/protocol/wording.h"
#include "tensor/buffer.h"
#include "tensor/kernels.h"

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
        Agree(entry->first.first, rank, *std::move(signature), entry->second);
    if (!agreed.ok()) return context_.Fail(agreed);
  }
  entry->second.partials.try_emplace(
      from,
      Partial{
          partial.weight(), message.data(), {partial.shapes().begin(), partial.shapes().end()}});
  AddIfComplete(entry);
}

absl::Status ChunkSums::Agree(const RoundId& id, Rank rank, Signature signature, Sum& sum) {
  const View& view = context_.view();
  if (sum.signature) {
    if (*sum.signature == signature) return absl::OkStatus();
    return Disagreement(view, id, sum.witness, *sum.signature, rank, signature);
  }
  const size_t bytes = signature.tensor.bytes();
  absl::Status reserved;
  if (signature.operation == peer::OPERATION_BROADCAST) {
    reserved = context_.budget().Grow(sum.reservation,
                                      2 * std::min<size_t>(bytes, view.proto().chunk_bytes()));
  } else if (bytes > 0) {
    reserved = memory_.Cover(id, bytes);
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
  const DType dtype = sum.signature->tensor.dtype;
  const bool mean = sum.signature->reduce == Reduce::kMean;

  peer::Message message = context_.NewMessage(id);
  peer::Total& total = *message.mutable_total();
  total.set_chunk(chunk);
  total.set_operation(sum.signature->operation);
  std::vector<HostId> hosts;
  for (const auto& [host, partial] : sum.partials) {
    hosts.push_back(host);
    total.set_weight(total.weight() + partial.weight);
    total.mutable_shapes()->Add(partial.shapes.begin(), partial.shapes.end());
  }
  std::vector<CordTerm> terms;
  for (auto& [host, partial] : sum.partials) {
    if (partial.weight == 0) continue;
    terms.push_back({std::move(partial.data), mean ? partial.weight / total.weight() : 1});
    const size_t size = terms.back().data.size();
    if (size != terms.front().data.size() || size % ElementSize(dtype) != 0) {
      return context_.FailOnMalformed(host, "partial");
    }
  }
  Reservation reservation = std::move(sum.reservation);
  sums_.erase(entry);

  const size_t bytes = terms.empty() ? 0 : terms.front().data.size();
  if (bytes == 0) return context_.Send(hosts, message);
  // Even a lone partial is copied: it may be a worker's own buffer, which goes back to the worker
  // before the other hosts have received the total.
  const Buffer result = Buffer::Allocate(bytes);
  const size_t read = bytes * terms.size();
  context_.Compute(
      read,
      [dtype, bytes, terms = std::move(terms), to = result.data()] {
        CombineCords(dtype, bytes / ElementSize(dtype), terms, to);
      },
      [this, result, hosts = std::move(hosts), message = std::move(message),
       reservation = std::move(reservation)]() mutable {
        message.set_data(result.Lend());
        context_.Send(hosts, message);
      });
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
