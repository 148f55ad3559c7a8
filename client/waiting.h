#ifndef GRADKV_CLIENT_WAITING_H_
#define GRADKV_CLIENT_WAITING_H_

#include <chrono>

namespace gradkv::client {

// Adds its own lifetime to the time that this thread has been blocked in gradkv, which a worker's
// pace leaves out.
class Waiting {
 public:
  using Clock = std::chrono::steady_clock;

  Waiting() = default;
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { total_ += Clock::now() - start_; }

  // A clock that stands still while this thread waits.
  static Clock::time_point WorkingTime() { return Clock::now() - total_; }

 private:
  static inline thread_local Clock::duration total_{};
  const Clock::time_point start_ = Clock::now();
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_WAITING_H_
