#ifndef GRADKV_CLIENT_RESULTS_H_
#define GRADKV_CLIENT_RESULTS_H_

// What the calls in client/client.h return.

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "tensor/tensor.h"

namespace gradkv {

struct KeyInfo {
  std::string key;
  TensorSpec tensor;  // For a table, one row.
  UpdateRule rule;
  uint64_t round = 0;            // How many rounds of pushes the value has seen.
  std::optional<RowInit> table;  // Only a table has this.
};

// What one round did to a Group.
struct GroupUpdate {
  double grad_norm = 0;  // Over all its keys, after `grad_scale` and before clipping.
  bool skipped = false;  // Because the norm is not finite.
};

inline constexpr int kTableParts = 256;

// The stored rows in one part of a table.
struct Rows {
  Tensor ids;     // int64[n], ascending.
  Tensor values;  // [n, width]
};

// Keys as they all were after one round.
struct KeySnapshot {
  uint64_t round = 0;
  std::map<std::string, Tensor> values;
};

}  // namespace gradkv

#endif  // GRADKV_CLIENT_RESULTS_H_
