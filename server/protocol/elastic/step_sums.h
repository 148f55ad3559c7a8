#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_SUMS_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_SUMS_H_

#include <climits>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/protocol/context.h"
#include "server/store/stored_key.h"

namespace gradkv {

// What this host's workers have pushed in the open step. Each worker has sums of its own, so the
// result does not depend on who pushes first.
class StepSums {
 public:
  struct OfKey {
    struct Dense {
      Buffer values;
      double weight = 0;
      std::optional<Buffer> wide;  // In float32, from the second push of half precision on.
    };

    std::map<Rank, Dense> dense;
    std::map<Rank, std::vector<ScaledRows>> rows;  // With their weights.
    int priority = INT_MIN;
  };

  explicit StepSums(Context& context) : context_(context) {}

  // The call fits the key. It is answered as soon as its data has been read.
  void Add(const CallPtr& call, const StoredKey& key);

  bool HasPushed(Rank rank, const std::string& name) const;
  const std::map<std::string, OfKey>& keys() const { return keys_; }
  void Clear() { keys_.clear(); }

  // Memory for a tensor of the key, which is the same in every step. Rank -1 is for the total.
  Buffer Room(const std::string& name, Rank rank, size_t bytes);

 private:
  void AddDense(const CallPtr& call, const StoredKey& key, OfKey::Dense& sum, Context::Then done);
  void AddRows(const CallPtr& call, const StoredKey& key, std::vector<ScaledRows>& lists,
               Context::Then done);

  Context& context_;
  std::map<std::string, OfKey> keys_;
  std::map<std::pair<std::string, Rank>, Buffer> rooms_;  // RoundMemory covers them.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_SUMS_H_
