#include "server/local/cpu_reducer.h"

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "server/local/scales.h"
#include "tensor/kernels.h"
#include "tensor/streaming.h"

namespace gradkv {
namespace {

// Reading and writing this much takes less time than waking a thread for it.
constexpr size_t kMaxInlineBytes = size_t{128} << 10;

void Spread(const LocalPass& pass, std::span<std::byte* const> outputs) {
  CHECK_EQ(pass.source.size(), pass.bytes);
  const bool large = pass.bytes * pass.chunk_count >= kUncachedBytes;
  size_t offset = 0;
  for (const std::string_view piece : pass.source.Chunks()) {
    for (std::byte* const output : outputs) {
      large ? CopyPastCaches(output + offset, piece.data(), piece.size())
            : CopyTensor(output + offset, piece.data(), piece.size());
    }
    offset += piece.size();
  }
}

void Execute(const LocalPass& pass) {
  absl::InlinedVector<std::byte*, 16> outputs;
  if (pass.result != nullptr) outputs.push_back(pass.result);
  for (const LocalPass::Output& output : pass.outputs) outputs.push_back(output.data);
  if (outputs.empty()) return;
  if (pass.inputs.empty() && !pass.source.empty()) return Spread(pass, outputs);

  absl::InlinedVector<Term, 16> terms;
  for (const LocalPass::Input& input : pass.inputs) terms.push_back({input.data, input.weight});
  WeightsToScales(pass.reduce, terms);
  Combine(pass.dtype, pass.bytes / ElementSize(pass.dtype), terms, outputs);
}

}  // namespace

void CpuReducer::Run(LocalPass pass, Done done) {
  const bool small = pass.bytes * (pass.inputs.size() + pass.outputs.size() + 1) <= kMaxInlineBytes;
  auto task = [pass = std::move(pass), done = std::move(done)]() mutable {
    Execute(pass);
    pass.source.Clear();  // Whoever `done` wakes may want to reuse the memory behind it.
    std::move(done)(absl::OkStatus());
  };
  if (small) return task();
  pool_.Submit(std::move(task));
}

}  // namespace gradkv
