#ifndef GRADKV_TESTS_GPU_OPERAND_H_
#define GRADKV_TESTS_GPU_OPERAND_H_

// A worker's tensors, used as a trainer uses them: through the CUDA runtime, on its own stream.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>

#include "absl/time/time.h"
#include "client/client.h"

namespace gradkv::check {

// The value of each element. It repeats with a prime period, so a misplaced chunk shows.
using Pattern = std::function<double(size_t index)>;

// Whole numbers from 0 to 7, whose sums over 32 ranks are exact in every dtype.
Pattern Contribution(int rank, int round);
Pattern SumOverRanks(int world_size, int round);

class Operand {
 public:
  enum class Memory { kOwn, kEmpty };  // The caller's, off a 16-byte boundary; or Client::Empty's.

  // On the CPU if there is no `gpu`. It makes that GPU the thread's current one.
  Operand(Client& kv, std::optional<int> gpu, Memory memory, DType dtype, size_t count);
  Operand(const Operand&) = delete;
  Operand& operator=(const Operand&) = delete;
  ~Operand();

  TensorView view() const { return Slice(0, count_); }
  TensorView Slice(size_t first, size_t count) const;

  // On a GPU this only queues the copy, behind a stall, so a call that ignores the stream sees the
  // old values.
  void Write(const Pattern& pattern, absl::Duration stall = absl::Milliseconds(20));

  void Spoil();  // With NaNs, in the stream's order.

  // Reads on another stream, so it sees only what is complete.
  void Expect(const Pattern& pattern, std::string_view what, double tolerance = 0);

 private:
  size_t bytes() const { return count_ * ElementSize(dtype_); }

  const bool on_gpu_;
  const DType dtype_;
  const size_t count_;
  Tensor tensor_;
  void* allocation_ = nullptr;
  std::byte* data_ = nullptr;
  std::byte* host_ = nullptr;  // On a GPU, a pinned copy. Else `data_`.
  cudaStream_t stream_ = nullptr;
  cudaStream_t reader_ = nullptr;
};

}  // namespace gradkv::check

#endif  // GRADKV_TESTS_GPU_OPERAND_H_
