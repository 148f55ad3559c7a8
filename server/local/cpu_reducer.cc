#include "server/local/cpu_reducer.h"

#include <cstddef>
#include <span>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "server/local/scales.h"
#include "tensor/buffer.h"
#include "tensor/kernels.h"

namespace gradkv {
namespace {

// Reading and writing this much takes less time than waking a thread for it.
constexpr size_t kMaxInlineBytes = size_t{128} << 10;

void Execute(const LocalPass& pass) {
  absl::InlinedVector<std::byte*, 16> outputs;
  if (pass.result != nullptr) outputs.push_back(pass.result);
  for (const LocalPass::Output& output : pass.outputs) outputs.push_back(output.data);
  if (outputs.empty()) return;

  absl::InlinedVector<Term, 16> terms;
  for (const LocalPass::Input& input : pass.inputs) terms.push_back({input.data, input.weight});
  WeightsToScales(pass.reduce, terms);
  if (terms.empty() && !pass.source.empty()) {
    CHECK_EQ(pass.source.size(), pass.bytes);
    CopyCord(pass.source, outputs.front());
    terms.push_back({outputs.front(), 1});
  }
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
