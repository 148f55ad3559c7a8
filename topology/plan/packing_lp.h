#ifndef GRADKV_TOPOLOGY_PLAN_PACKING_LP_H_
#define GRADKV_TOPOLOGY_PLAN_PACKING_LP_H_

#include <map>
#include <memory>
#include <vector>

#include "topology/machine.h"
#include "topology/plan/plan.h"
#include "topology/plan/tree.h"

namespace gradkv {

// Trees with their shares, and the rate at which they fill the first resource.
struct Packing {
  // Takes weights of any scale in place of shares, and drops those that are only rounding.
  static Packing FromWeights(const Machine& machine, std::vector<SharedTree> trees);

  int Depth() const;

  std::vector<SharedTree> trees;  // Largest share first.
  double rate_gbs = 0;
};

// The linear program over the trees that were added so far: the greatest sum of their rates that
// fits every resource. Each solution starts from the last one.
class PackingLp {
 public:
  // `unit_gbs` is a rate near the optimum, which scales the program for the solver's tolerances.
  // `effort` limits all solving together, in units that do not depend on the clock.
  PackingLp(const Machine& machine, double unit_gbs, double effort);

  // False if it has the tree already.
  bool Add(const Tree& tree);

  // Whether a tree that was added may have a rate.
  void Allow(const Tree& tree, bool allowed);

  // False if the effort is spent or the solver fails. The last solution then stands.
  bool Solve();

  // Counts other work against the effort.
  void Charge(double effort) { spent_ += effort; }

  // Allows just this much more.
  void set_effort(double effort) { limit_ = spent_ + effort; }
  double spent() const { return spent_; }

  double rate_gbs() const { return rate_gbs_; }
  Packing Solution() const;

  // The duals, by resource. Only a tree that costs less than 1 can raise the rate.
  const std::vector<double>& prices() const { return prices_; }

 private:
  const Machine& machine_;
  const double unit_gbs_;
  double limit_;
  double spent_ = 0;
  std::unique_ptr<void, void (*)(void*)> highs_;
  std::map<Tree, int> columns_;

  double rate_gbs_ = 0;
  std::vector<double> weights_;  // By column.
  std::vector<double> prices_;
};

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_PLAN_PACKING_LP_H_
