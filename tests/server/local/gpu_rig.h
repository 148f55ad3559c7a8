#ifndef GRADKV_TESTS_SERVER_LOCAL_GPU_RIG_H_
#define GRADKV_TESTS_SERVER_LOCAL_GPU_RIG_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "device/device.h"
#include "server/local/local_back_end.h"

namespace gradkv {

// A back end on the simulated GPUs, with what it logs, and tensors on those GPUs.
class GpuRig {
 public:
  explicit GpuRig(LocalOptions options = {});

  LocalBackEnd& back_end() { return *back_end_; }
  std::string notes() { return Read(notes_); }
  std::string warnings() { return Read(warnings_); }

  // Takes passes in host memory, and runs them with each worker's on its card, if it has one. What
  // they write reaches host memory only through Run().
  std::unique_ptr<LocalReducer> ForWorkersOn(const std::vector<std::optional<int>>& cards);

  // Queues all the passes before a tree starts any, and returns the first error.
  absl::Status Run(LocalReducer& reducer, const std::vector<LocalPass>& passes);

  // Runs `count` random passes, each twice, and expects the same right answers. With `everyone`,
  // all workers take part, in an all-reduce, a reduce or a broadcast.
  void CheckRandomPasses(const std::vector<std::optional<int>>& cards, size_t max_bytes, int count,
                         bool everyone = false);

 private:
  class Mirror;

  struct Card {
    std::unique_ptr<Device> device;
    std::unique_ptr<Stream> stream;
  };
  struct Mirrored {
    int card;
    const std::byte* data;
    size_t bytes;
    std::byte* home;
  };

  std::string Read(const std::string& log);
  Card& Open(int card);
  std::byte* Upload(int card, const std::byte* data, size_t bytes, size_t skew);
  void Download(int card, const std::byte* data, size_t bytes, std::byte* to);

  absl::Mutex mutex_;
  std::string notes_;
  std::string warnings_;
  std::vector<Card> cards_;
  std::vector<DeviceMemory> memory_;
  std::vector<Mirrored> mirrored_;
  ThreadPool pool_{1};
  std::unique_ptr<LocalBackEnd> back_end_;
};

}  // namespace gradkv

#endif  // GRADKV_TESTS_SERVER_LOCAL_GPU_RIG_H_
