#ifndef GRADKV_SERVER_PROTOCOL_ROUND_MEMORY_H_
#define GRADKV_SERVER_PROTOCOL_ROUND_MEMORY_H_

#include <cstddef>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/protocol/context.h"
#include "server/protocol/residuals.h"

namespace gradkv {

// For each key and all-reduce, a standing reservation of what one round of it can hold on this
// daemon. A name has one round in flight, so no mix of rounds can run out of memory.
class RoundMemory {
 public:
  explicit RoundMemory(Context& context);

  // Makes the reservation of this round's name enough for a tensor of `bytes`.
  // A step needs `copies` more of it.
  absl::Status Cover(const RoundId& id, size_t bytes, size_t copies = 0);

  // The same, with the key's residuals.
  absl::Status Cover(const RoundId& id, const KeyDefinition& key);

  void Release(const RoundId& id);
  void ReleaseIf(absl::FunctionRef<bool(const RoundId&)> unwanted);

  Residuals& residuals() { return residuals_; }

 private:
  struct Line {
    size_t tensor_bytes = 0;
    Reservation reservation;
  };

  size_t Footprint(const RoundId& id, size_t bytes) const;

  Context& context_;
  size_t inline_workers_ = 0;
  absl::flat_hash_map<RoundId, Line> lines_;
  Residuals residuals_{context_};
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ROUND_MEMORY_H_
