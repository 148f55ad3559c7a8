#ifndef GRADKV_TESTS_DOUBLES_STREAMS_H_
#define GRADKV_TESTS_DOUBLES_STREAMS_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "tests/doubles/machine.h"

namespace gradkv::doubles {

// Work that runs in order, on a thread of its own.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  // A place in a stream's work. The default one is always reached.
  struct Point {
    std::shared_ptr<Stream> stream;
    uint64_t count = 0;

    bool Reached() const;
    void Await() const;
  };

  // A `blocking` stream takes turns with its GPU's legacy default stream.
  static CUstream Create(Gpu& gpu, bool blocking);

  // Returns at once. The queued work still runs.
  static void Destroy(CUstream handle);

  // Also knows the handles of the current GPU's default streams.
  static std::shared_ptr<Stream> Find(CUstream handle);

  static void AwaitAll(const Gpu& gpu);

  Stream(Gpu& gpu, bool blocking) : gpu_(gpu), blocking_(blocking) {}

  Gpu& gpu() const { return gpu_; }

  Point Queue(std::function<void()> step);

  // For copies and kernels, which begin after a random delay, and not on a GPU that has failed.
  Point QueueWork(std::function<void()> work);

  Point End();

 private:
  void Run();

  Gpu& gpu_;
  const bool blocking_;

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  std::deque<std::function<void()>> steps_;
  uint64_t queued_ = 0;
  uint64_t done_ = 0;
  bool destroyed_ = false;
};

}  // namespace gradkv::doubles

#endif  // GRADKV_TESTS_DOUBLES_STREAMS_H_
