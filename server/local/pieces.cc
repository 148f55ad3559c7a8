#include "server/local/pieces.h"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "absl/numeric/int128.h"
#include "device/device.h"

namespace gradkv {
namespace {

constexpr size_t kPieceAlignment = 256;

}  // namespace

size_t PieceCapacity(const Tree& tree) {
  size_t most_children = 1;
  for (const Tree::Edge& edge : tree.edges) {
    const size_t children = std::ranges::count(tree.edges, edge.parent, &Tree::Edge::parent);
    most_children = std::max(most_children, children);
  }
  return kScratchBytes / std::min(1 + most_children, Sum::kMaxTerms) / kPieceAlignment *
         kPieceAlignment;
}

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

std::vector<Piece> CutIntoPieces(const LocalPass& pass, const TreePlan& plan) {
  const Tree& own = TreeForChunk(plan, pass.chunk, pass.chunk_count);
  size_t size = PieceCapacity(own);
  const bool spread = pass.chunk_count <= 1 && pass.bytes > size;
  if (spread) {
    size = kScratchBytes;
    for (const SharedTree& each : plan.trees) size = std::min(size, PieceCapacity(each.tree));
    size = std::min(size,
                    (pass.bytes / 2 + kPieceAlignment - 1) / kPieceAlignment *
                        kPieceAlignment);  // Two at least.
  }
  std::vector<Piece> pieces((pass.bytes + size - 1) / size);
  for (size_t i = 0; i < pieces.size(); ++i) {
    pieces[i] = {&pass, spread ? &TreeForChunk(plan, i, pieces.size()) : &own, i * size,
                 std::min(size, pass.bytes - i * size)};
  }
  return pieces;
}

bool TakeTheSameSteps(const Piece& a, const Piece& b) {
  const auto same_gpu = [](const auto& x, const auto& y) { return x.gpu == y.gpu; };
  return a.tree == b.tree && a.pass->dtype == b.pass->dtype &&
         (a.pass->result == nullptr) == (b.pass->result == nullptr) &&
         std::ranges::equal(a.pass->inputs, b.pass->inputs, same_gpu) &&
         std::ranges::equal(a.pass->outputs, b.pass->outputs, same_gpu);
}

}  // namespace gradkv
