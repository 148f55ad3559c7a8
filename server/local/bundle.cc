#include "server/local/bundle.h"

#include <cstring>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "server/local/scales.h"
#include "tensor/buffer.h"
#include "tensor/kernels.h"

namespace gradkv {
namespace {

constexpr size_t kAlignment = 16;  // For the kernel's vectors.

// Queueing a copy takes about as long as moving this much.
constexpr size_t kWorthACopy = size_t{64} << 10;

size_t Align(size_t offset) { return (offset + kAlignment - 1) / kAlignment * kAlignment; }

size_t Elements(const Piece& piece) { return piece.bytes / ElementSize(piece.pass->dtype); }

// With adjacent addresses, this means that they are of one tensor: two allocations may adjoin too,
// and one copy cannot span them.
bool AreNeighbours(const Piece& a, const Piece& b) {
  return a.pass->chunk_count == b.pass->chunk_count && a.pass->chunk + 1 == b.pass->chunk;
}

}  // namespace

void Bundle::Append(const Piece& piece) {
  pieces_.push_back(piece);
  offsets_.push_back(Align(bytes_));
  bytes_ = offsets_.back() + piece.bytes;
}

bool Bundle::TryAppend(const Piece& piece) {
  if (Align(bytes_) + piece.bytes > kMaxBytes || !TakeTheSameSteps(pieces_.front(), piece)) {
    return false;
  }
  Append(piece);
  return true;
}

bool Bundle::is_fine_grained() const {
  return pieces_.size() > 1 && bytes_ / pieces_.size() < kWorthACopy;
}

Bundle::Column Bundle::Input(size_t index) const {
  Column column;
  for (const Piece& piece : pieces_) {
    const LocalPass::Input& input = piece.pass->inputs[index];
    column.cells.push_back({const_cast<std::byte*>(input.data) + piece.offset, input.weight});
  }
  return column;
}

Bundle::Column Bundle::Output(size_t index) const {
  Column column;
  for (const Piece& piece : pieces_) {
    column.cells.push_back({piece.pass->outputs[index].data + piece.offset});
  }
  return column;
}

Bundle::Column Bundle::PackedAt(std::byte* first) const {
  Column column{.packed = true};
  for (const size_t offset : offsets_) column.cells.push_back({first + offset});
  return column;
}

Bundle::Column Bundle::StageFromHost(std::byte* staging) const {
  Column column = PackedAt(staging);
  for (size_t i = 0; const Piece& piece : pieces_) {
    const LocalPass& pass = *piece.pass;
    Column::Cell& cell = column.cells[i++];
    if (pass.inputs.empty() && !pass.source.empty()) {
      CHECK_EQ(pass.source.size(), pass.bytes);
      CopyCord(pass.source.Subcord(piece.offset, piece.bytes), cell.data);
      continue;
    }
    absl::InlinedVector<Term, Sum::kMaxTerms> terms;
    for (const LocalPass::Input& input : pass.inputs) {
      if (!input.gpu) terms.push_back({input.data + piece.offset, input.weight});
    }
    cell.weight = WeightsToScales(pass.reduce, terms);
    Combine(pass.dtype, Elements(piece), terms, {&cell.data, 1});
  }
  return column;
}

void Bundle::DeliverToHost(const std::byte* staging) const {
  for (size_t i = 0; const Piece& piece : pieces_) {
    const std::byte* const from = staging + offsets_[i++];
    const auto deliver = [&](std::byte* to) { std::memcpy(to + piece.offset, from, piece.bytes); };
    if (piece.pass->result != nullptr) deliver(piece.pass->result);
    for (const LocalPass::Output& output : piece.pass->outputs) {
      if (!output.gpu) deliver(output.data);
    }
  }
}

Bundle::Column Bundle::Move(const Column& from, Column to, Stream& stream) const {
  struct Run {
    const std::byte* from;
    size_t bytes;
    std::byte* to;
  };
  const bool packed = from.packed && to.packed;
  std::vector<Run> runs;
  for (size_t i = 0; i < pieces_.size(); ++i) {
    to.cells[i].weight = from.cells[i].weight;
    const Run next{from.cells[i].data, pieces_[i].bytes, to.cells[i].data};
    if (next.from == next.to) continue;
    Run* const last = runs.empty() ? nullptr : &runs.back();
    const bool follows = last != nullptr && AreNeighbours(pieces_[i - 1], pieces_[i]) &&
                         last->from + last->bytes == next.from && last->to + last->bytes == next.to;
    if (follows || (packed && last != nullptr)) {
      last->bytes = next.to + next.bytes - last->to;
    } else {
      runs.push_back(next);
    }
  }
  if (runs.size() > 1 && is_fine_grained()) {
    const DType dtype = first_pass().dtype;
    std::vector<Sum> sums;
    sums.reserve(runs.size());
    for (const Run& run : runs)
      sums.push_back({run.bytes / ElementSize(dtype), {{run.from, 1}}, run.to});
    stream.Add(dtype, sums);
  } else {
    for (const Run& run : runs) stream.Copy(run.from, run.bytes, run.to);
  }
  return to;
}

Bundle::Column Bundle::Add(std::span<const Column> terms, Column to, Stream& stream) const {
  std::vector<Sum> sums(pieces_.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    sums[i].count = Elements(pieces_[i]);
    sums[i].output = to.cells[i].data;
    for (const Column& term : terms)
      sums[i].terms.push_back({term.cells[i].data, term.cells[i].weight});
    to.cells[i].weight = WeightsToScales(pieces_[i].pass->reduce, sums[i].terms);
  }
  stream.Add(first_pass().dtype, sums);
  return to;
}

}  // namespace gradkv
