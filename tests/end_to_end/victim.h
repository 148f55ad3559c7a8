#ifndef GRADKV_TESTS_END_TO_END_VICTIM_H_
#define GRADKV_TESTS_END_TO_END_VICTIM_H_

// The keys that the victim program shares with a test's own workers.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "client/client.h"

namespace gradkv {

inline constexpr int64_t kVictimElements = 1'000'000;
inline constexpr InitOptions kVictimRule = {.optimizer = Sgd{.lr = 1}};

// Keys whose tensors travel in messages, and together far exceed a Unix socket's buffer.
class SmallKeys {
 public:
  SmallKeys() {
    for (size_t key = 0; key < values_.size(); ++key) keys_.emplace_back(key);
  }

  absl::Status Init(Client& kv) const { return kv.Init(keys_, {values_.begin(), values_.end()}); }

  Future<> PushPull(Client& kv) {
    return kv.PushPull(keys_, {values_.begin(), values_.end()}, {values_.begin(), values_.end()});
  }

 private:
  std::vector<Key> keys_;
  std::vector<std::vector<float>> values_{500, std::vector<float>(1000)};
};

}  // namespace gradkv

#endif  // GRADKV_TESTS_END_TO_END_VICTIM_H_
