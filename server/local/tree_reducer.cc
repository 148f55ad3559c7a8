#include "server/local/tree_reducer.h"

#include <numbers>
#include <numeric>

#include "absl/numeric/int128.h"

namespace gradkv {

const Tree& TreeForChunk(const TreePlan& plan, size_t chunk, size_t chunk_count) {
  if (chunk_count <= 1) return *plan.small_tree;
  // A stride with no factor in common with the count visits every place once, and one near the
  // golden section keeps any run of visits evenly spread.
  const auto count = static_cast<double>(chunk_count);
  auto stride = static_cast<size_t>(count / std::numbers::phi);
  while (std::gcd(stride, chunk_count) != 1) ++stride;
  double place = (static_cast<double>(absl::uint128(chunk) * stride % chunk_count) + 0.5) / count;
  for (const auto& [tree, share] : plan.trees) {
    place -= share;
    if (place < 0) return tree;
  }
  return plan.trees.back().tree;
}

void TreeReducer::Run(LocalPass pass, Done done) {
  plan_->Use([this, pass = std::move(pass),
              done = std::move(done)](const absl::StatusOr<TreePlan>& plan) mutable {
    if (!plan.ok()) {
      pass = {};  // Whoever `done` wakes may want to reuse the memory behind its source.
      return std::move(done)(plan.status());
    }
    const Tree& tree = TreeForChunk(*plan, pass.chunk, pass.chunk_count);
    executor_.Run(std::move(pass), {&tree, worker_gpus_}, std::move(done));
  });
}

}  // namespace gradkv
