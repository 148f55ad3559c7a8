#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "tests/bench/worker.h"

namespace gradkv::bench {

void TimeKeys(Client& kv, int64_t count, int64_t elements) {
  std::vector<float> values(count * elements), pulled(values.size());
  std::iota(values.begin(), values.end(), 0.0F);
  std::vector<Key> keys;
  std::vector<ConstTensorView> ins;
  std::vector<TensorView> outs;
  for (int64_t i = 0; i < count; ++i) {
    keys.emplace_back("layer." + std::to_string(i));
    ins.emplace_back(std::span(values).subspan(i * elements, elements));
    outs.emplace_back(std::span(pulled).subspan(i * elements, elements));
  }
  CHECK_OK(kv.Barrier().Wait());
  const Stopwatch watch;
  CHECK_OK(kv.Init(keys, ins));
  Report("init", watch.seconds());
  Report("push", TimeTogether(kv, [&] { return kv.Push(keys, ins); }));
  Report("pull", TimeTogether(kv, [&] { return kv.Pull(keys, outs); }));
  for (size_t i = 0; i < values.size(); ++i) CHECK_EQ(pulled[i], values[i] * kv.world_size());
}

}  // namespace gradkv::bench
