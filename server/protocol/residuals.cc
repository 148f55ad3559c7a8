#include "server/protocol/residuals.h"

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/log/check.h"
#include "proto/convert.h"
#include "server/codecs/codecs.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

using v1::checkpoint::Entry;

// The kernel zeroes a large one's pages when they are first used, so this is quick.
Buffer Zeros(size_t count) {
  auto* bytes = static_cast<std::byte*>(std::calloc(count + 1, sizeof(float)));
  CHECK(bytes != nullptr);
  return {std::shared_ptr<std::byte[]>(bytes, std::free), count * sizeof(float)};
}

Field ToField(const Buffer& residual) {
  const auto count = static_cast<int64_t>(residual.size() / sizeof(float));
  return {{DType::kFloat32, {count}}, residual.Lend()};
}

bool IsCollective(const auto& entry) { return entry.first.space == peer::Header::SPACE_COLLECTIVE; }

}  // namespace

absl::Status Residuals::Cover(const RoundId& id, const TensorSpec& tensor,
                              const Compression& compression) {
  if (!compression.active()) {
    // A key's init is not compressed, and its residuals outlast that.
    if (id.space == peer::Header::SPACE_COLLECTIVE) Release(id);
    return absl::OkStatus();
  }
  if (const auto found = lines_.find(id.Line()); found != lines_.end() &&
                                                 found->second.tensor == tensor &&
                                                 found->second.compression == compression) {
    return absl::OkStatus();
  }
  Line line{tensor, compression, context_.view().Layout(id.name, tensor.bytes())};
  size_t totals = 0;
  for (size_t chunk = 0; chunk < line.layout.count(); ++chunk) {
    if (line.layout.owner(chunk) != context_.self()) continue;
    line.owned[chunk] = totals;
    if (TotalHasResidual(compression))
      totals += line.layout.size(chunk) / ElementSize(tensor.dtype);
  }
  const size_t partials = context_.local_ranks().empty() ? 0 : tensor.elements();
  GRADKV_ASSIGN_OR_RETURN(line.reservation,
                          context_.budget().Reserve((partials + totals) * sizeof(float)));
  line.partial = Zeros(partials);
  line.total = Zeros(totals);
  lines_.insert_or_assign(id.Line(), std::move(line));
  return absl::OkStatus();
}

Buffer Residuals::OfPartial(const RoundId& id, size_t chunk) const {
  const Line& line = lines_.at(id.Line());
  const size_t element = ElementSize(line.tensor.dtype);
  return line.partial.Slice(line.layout.offset(chunk) / element * sizeof(float),
                            line.layout.size(chunk) / element * sizeof(float));
}

std::optional<Residuals::Owned> Residuals::OfTotal(const RoundId& id, size_t chunk) const {
  const auto found = lines_.find(id.Line());
  if (found == lines_.end() || !found->second.owned.contains(chunk)) return std::nullopt;
  const Line& line = found->second;
  const size_t count = line.layout.size(chunk) / ElementSize(line.tensor.dtype);
  if (line.total.size() == 0) return Owned{count};
  return Owned{count,
               line.total.Slice(line.owned.at(chunk) * sizeof(float), count * sizeof(float))};
}

std::map<RoundId, Entry> Residuals::List() const {
  std::map<RoundId, Entry> entries;
  for (const auto& named : lines_) {
    Entry& entry = entries[named.first];
    entry.set_kind(IsCollective(named) ? Entry::KIND_ALL_REDUCE_RESIDUALS
                                       : Entry::KIND_KEY_RESIDUALS);
    entry.set_name(named.first.name);
    *entry.mutable_tensor() = ToProto(named.second.tensor);
    *entry.mutable_compression() = ToProto(named.second.compression);
  }
  return entries;
}

Fields Residuals::Export(const RoundId& id) const {
  const auto found = lines_.find(id.Line());
  if (found == lines_.end()) return {};
  return {{"partial", ToField(found->second.partial)}, {"total", ToField(found->second.total)}};
}

absl::StatusOr<std::vector<Buffer>> Residuals::PlacesFor(const RoundId& id,
                                                         const Fields& fields) const {
  const auto found = lines_.find(id.Line());
  if (found == lines_.end()) return absl::InvalidArgumentError("it has residuals, but no codec");
  std::vector<Buffer> places;
  for (const auto& [name, field] : fields) {
    places.push_back(name == "total" ? found->second.total : found->second.partial);
    if (field.spec != ToField(places.back()).spec) {
      return absl::InvalidArgumentError("its residuals have the wrong size");
    }
  }
  return places;
}

void Residuals::TakeAllReduces(Residuals& other) {
  std::erase_if(lines_, [](const auto& entry) { return IsCollective(entry); });
  lines_.merge(other.lines_);
}

}  // namespace gradkv
