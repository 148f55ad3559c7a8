#ifndef GRADKV_TOPOLOGY_PLAN_PLAN_H_
#define GRADKV_TOPOLOGY_PLAN_PLAN_H_

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "topology/plan/tree.h"

namespace gradkv {

struct SharedTree {
  Tree tree;
  double share;  // Of a tensor's bytes.

  bool operator==(const SharedTree&) const = default;
};

// Where the routes do not connect the GPUs, there are no trees. One GPU has one tree with no edges.
// In both cases nothing moves, and the rates are 0.
struct TreePlan {
  // For large tensors, largest share first. The shares sum to 1.
  std::vector<SharedTree> trees;
  double rate_gbs = 0;  // Tensor bytes per second, with all trees running at once.

  // The certificate, by resource. If every spanning tree costs at least c at these prices, a byte
  // of tensor costs at least c, while a second buys only Σ capacity·price. So no set of trees is
  // faster than that sum divided by c, which is `bound_gbs`.
  std::vector<double> prices;
  double bound_gbs = 0;

  std::optional<Tree> small_tree;  // For small tensors.

  bool operator==(const TreePlan&) const = default;
};

// By resource: the bytes that cross it each way for one byte of tensor.
std::vector<double> Loads(const Machine& machine, std::span<const SharedTree> trees);

// Whether the resource is one of those that make up the bound. At the optimum they are all full.
bool IsBottleneck(const Machine& machine, const TreePlan& plan, size_t resource);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_PLAN_PLAN_H_
