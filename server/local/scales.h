#ifndef GRADKV_SERVER_LOCAL_SCALES_H_
#define GRADKV_SERVER_LOCAL_SCALES_H_

#include <span>

#include "tensor/dtype.h"
#include "tensor/kernels.h"

namespace gradkv {

// Turns each term's scale from its weight into its factor in the reduction, and returns the weight
// of the result.
inline double WeightsToScales(Reduce reduce, std::span<Term> terms) {
  double total = 0;
  for (const Term& term : terms) total += term.scale;
  for (Term& term : terms) term.scale = reduce == Reduce::kMean ? term.scale / total : 1;
  return total;
}

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_SCALES_H_
