#ifndef GRADKV_TESTS_DOUBLES_CALLS_H_
#define GRADKV_TESTS_DOUBLES_CALLS_H_

// Short forms of CUDA calls, for the tests of the doubles themselves.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <future>
#include <memory>

#include "tests/doubles/simulated_gpu.h"

namespace gradkv::doubles {

inline void Ok(int result) { Require(result == 0, "a call of the test itself failed"); }

// These act on `gpu`, and leave it current.

inline float* DeviceFloats(int gpu, size_t count = 4) {
  void* address = nullptr;
  Ok(cudaSetDevice(gpu));
  Ok(cudaMalloc(&address, count * sizeof(float)));
  return static_cast<float*>(address);
}

inline cudaStream_t NewStream(int gpu, unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  Ok(cudaSetDevice(gpu));
  Ok(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline cudaEvent_t NewEvent(int gpu, unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  Ok(cudaSetDevice(gpu));
  Ok(cudaEventCreateWithFlags(&event, flags));
  return event;
}

// These act on the current GPU.

inline void Store(float value, float* to, cudaStream_t stream) {
  Ok(Launch(stream, [=] { *static_cast<float*>(Reach(to, sizeof(float))) = value; }));
}

inline float Load(const float* from, cudaStream_t stream) {
  float value = 0;
  Ok(Launch(stream, [&] { value = *static_cast<float*>(Reach(from, sizeof(float))); }));
  Ok(cudaStreamSynchronize(stream));
  return value;
}

// Holds the stream until the result is destroyed.
[[nodiscard]] inline std::unique_ptr<std::promise<void>> Hold(cudaStream_t stream) {
  auto gate = std::make_unique<std::promise<void>>();
  Ok(Launch(stream, [opened = gate->get_future().share()] { opened.wait(); }));
  return gate;
}

}  // namespace gradkv::doubles

#endif  // GRADKV_TESTS_DOUBLES_CALLS_H_
