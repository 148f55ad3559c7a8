#include "server/protocol/residuals.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/log/check.h"
#include "proto/convert.h"
#include "server/codecs/codecs.h"
#include "tensor/status.h"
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

constexpr std::array kSides = {std::pair("partial", Residuals::Side::kPartial),
                               std::pair("total", Residuals::Side::kTotal)};

bool IsCollective(const RoundId& id) { return id.space == peer::Header::SPACE_COLLECTIVE; }

}  // namespace

absl::Status Residuals::Cover(const RoundId& id, Side side, const Series& series) {
  if (!series.compression.active()) {
    // A key's init is not compressed, and its residuals outlast that.
    if (IsCollective(id)) lines_.erase({id.Line(), side});
    return absl::OkStatus();
  }
  if (const Line* old = Find(id, side); old != nullptr && old->series == series) {
    return absl::OkStatus();
  }
  Line line{series, context_.view().Layout(id.name, series.tensor.bytes())};
  size_t count = 0;
  if (side == Side::kPartial && !context_.local_ranks().empty()) count = series.tensor.elements();
  for (size_t chunk = 0; side == Side::kTotal && chunk < line.layout.count(); ++chunk) {
    if (line.layout.owner(chunk) != context_.self()) continue;
    line.owned[chunk] = count;
    if (!TotalHasResidual(series.compression)) continue;
    count += line.layout.size(chunk) / ElementSize(series.tensor.dtype);
  }
  GRADKV_ASSIGN_OR_RETURN(line.reservation, context_.budget().Reserve(count * sizeof(float)));
  line.floats = Zeros(count);
  lines_.insert_or_assign({id.Line(), side}, std::move(line));
  return absl::OkStatus();
}

absl::Status Residuals::CoverBoth(const RoundId& id, const Series& series) {
  GRADKV_RETURN_IF_ERROR(Cover(id, Side::kPartial, series));
  return Cover(id, Side::kTotal, series);
}

absl::Status Residuals::CoverCall(const RoundId& id, const TensorSpec& tensor,
                                  const Compression& compression) {
  const Line* old = Find(id, Side::kPartial);
  if (old != nullptr && old->series == Series{tensor, compression, old->series.since}) {
    return absl::OkStatus();
  }
  return Cover(id, Side::kPartial, {tensor, compression, context_.view().elastic() ? 0 : id.round});
}

void Residuals::Release(const RoundId& id) {
  for (const auto& [name, side] : kSides) lines_.erase({id.Line(), side});
}

const Residuals::Line* Residuals::Find(const RoundId& id, Side side) const {
  const auto found = lines_.find({id.Line(), side});
  return found == lines_.end() ? nullptr : &found->second;
}

Buffer Residuals::OfPartial(const RoundId& id, size_t chunk) const {
  const Line& line = PartialOf(id);
  const size_t element = ElementSize(line.series.tensor.dtype);
  return line.floats.Slice(line.layout.offset(chunk) / element * sizeof(float),
                           line.layout.size(chunk) / element * sizeof(float));
}

std::optional<Residuals::Owned> Residuals::OfTotal(const RoundId& id, size_t chunk) const {
  const Line* line = Find(id, Side::kTotal);
  if (line == nullptr || !line->owned.contains(chunk)) return std::nullopt;
  const size_t count = line->layout.size(chunk) / ElementSize(line->series.tensor.dtype);
  if (line->floats.size() == 0) return Owned{count};
  return Owned{count,
               line->floats.Slice(line->owned.at(chunk) * sizeof(float), count * sizeof(float))};
}

std::map<RoundId, Entry> Residuals::List() const {
  std::map<RoundId, Entry> entries;
  for (const auto& [place, line] : lines_) {
    const auto& [id, side] = place;
    if (side != Side::kPartial) continue;
    Entry& entry = entries[id];
    entry.set_kind(IsCollective(id) ? Entry::KIND_ALL_REDUCE_RESIDUALS : Entry::KIND_KEY_RESIDUALS);
    entry.set_name(id.name);
    *entry.mutable_tensor() = ToProto(line.series.tensor);
    *entry.mutable_compression() = ToProto(line.series.compression);
  }
  return entries;
}

// A daemon that has no part in a name's rounds any more may still hold those of an earlier series.
Fields Residuals::Export(const RoundId& id, const Entry& entry) const {
  const absl::StatusOr<Series> wanted = Series::Of(entry);
  Fields fields;
  for (const auto& [name, side] : kSides) {
    const Line* line = Find(id, side);
    const bool fits = line != nullptr && wanted.ok() && line->series.tensor == wanted->tensor &&
                      line->series.compression == wanted->compression;
    fields[name] = ToField(fits ? line->floats : Buffer());
  }
  return fields;
}

absl::StatusOr<std::vector<Buffer>> Residuals::PlacesFor(const RoundId& id,
                                                         const Fields& fields) const {
  std::vector<Buffer> places;
  for (const auto& [name, field] : fields) {
    const Line* line = Find(id, name == "total" ? Side::kTotal : Side::kPartial);
    if (line == nullptr || (!field.data.empty() && field.spec != ToField(line->floats).spec)) {
      return absl::InvalidArgumentError("its residuals do not fit it");
    }
    places.push_back(line->floats);
  }
  return places;
}

void Residuals::TakeAllReduces(Residuals& other) {
  std::erase_if(lines_, [](const auto& entry) { return IsCollective(entry.first.first); });
  lines_.merge(other.lines_);
}

void Residuals::CopyTo(Lines& kept, Context::Then done) {
  std::erase_if(kept, [this](const auto& entry) { return !lines_.contains(entry.first); });
  std::vector<std::pair<Buffer, std::byte*>> copies;
  size_t bytes = 0;
  for (const auto& [place, line] : lines_) {
    Line& copy = kept.try_emplace(place, Line{line.series, line.layout}).first->second;
    if (copy.floats.size() != line.floats.size()) {
      absl::StatusOr<Buffer> room = context_.budget().Allocate(line.floats.size());
      if (!room.ok()) return context_.Fail(WithContext("compression's residuals", room.status()));
      copy.floats = *std::move(room);
    }
    copy.series = line.series;
    copy.owned = line.owned;
    copies.emplace_back(line.floats, copy.floats.data());
    bytes += line.floats.size();
  }
  context_.Compute(
      bytes,
      [copies = std::move(copies)] {
        for (const auto& [from, to] : copies) std::copy_n(from.data(), from.size(), to);
      },
      std::move(done));
}

absl::Status Residuals::CopyFrom(const Lines& kept) {
  for (const auto& [place, copy] : kept) {
    GRADKV_RETURN_IF_ERROR(Cover(place.first, place.second, copy.series));
    const Line& line = lines_.at(place);
    if (line.owned != copy.owned) continue;
    std::copy_n(copy.floats.data(), copy.floats.size(), line.floats.data());
  }
  return absl::OkStatus();
}

absl::StatusOr<Residuals::Series> Residuals::Series::Of(const Entry& entry) {
  Series series;
  GRADKV_ASSIGN_OR_RETURN(series.tensor, FromProto(entry.tensor()));
  GRADKV_ASSIGN_OR_RETURN(series.compression, FromProto(entry.compression(), series.tensor.dtype));
  return series;
}

}  // namespace gradkv
