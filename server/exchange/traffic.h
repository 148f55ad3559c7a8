#ifndef GRADKV_SERVER_EXCHANGE_TRAFFIC_H_
#define GRADKV_SERVER_EXCHANGE_TRAFFIC_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/time/time.h"
#include "gradkv/v1/gradkv.pb.h"

namespace gradkv {

// Counts the tensor bytes that a job, or a whole daemon, sends and receives. Not thread-safe.
class Traffic {
 public:
  // `whole` counts them too, and outlives this.
  explicit Traffic(Traffic* whole = nullptr) : whole_(whole) {}

  void OnSent(size_t bytes, absl::Time now);
  void OnReceived(size_t bytes, absl::Time now);

  v1::Traffic Describe(absl::Time now) const;
  void Describe(absl::Time now, v1::JobStatus& job) const;

 private:
  static constexpr int kSeconds = 5;  // That a rate is taken over.

  struct Meter {
    struct Second {
      int64_t number = -1;
      uint64_t bytes = 0;
    };

    void Count(size_t bytes, absl::Time now);
    double BitsPerSecond(absl::Time now) const;

    uint64_t total = 0;
    std::array<Second, kSeconds + 1> recent;
  };

  Traffic* const whole_;
  Meter sent_;
  Meter received_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_EXCHANGE_TRAFFIC_H_
