#include <gtest/gtest.h>

#include <cmath>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "tests/doubles/calls.h"

namespace gradkv::doubles {
namespace {

// BUILD asks for four GPUs, with peer access within 0-1 and within 2-3.

void Copy(void* to, const void* from, size_t bytes, cudaStream_t stream,
          cudaMemcpyKind kind = cudaMemcpyDefault) {
  Ok(cudaMemcpyAsync(to, from, bytes, kind, stream));
}

TEST(Contexts, BelongToAThread) {
  const cudaStream_t stream = NewStream(0);
  EXPECT_DEATH(std::thread([&] { cudaStreamQuery(stream); }).join(), "must have a current device");
}

TEST(Contexts, AreStartedRetainedAndBalanced) {
  CUcontext context = nullptr;
  EXPECT_DEATH(cuDevicePrimaryCtxRetain(&context, 3), "cuInit must come first");
  Ok(cuInit(0));
  EXPECT_DEATH(cuDevicePrimaryCtxRelease(3), "released more often");
  EXPECT_DEATH(cuCtxPopCurrent(nullptr), "pushed before it is popped");
  const auto use_after_release = [&] {
    Ok(cuDevicePrimaryCtxRetain(&context, 3));
    Ok(cuCtxPushCurrent(context));
    Ok(cuDevicePrimaryCtxRelease(3));
    cuStreamQuery(nullptr);
  };
  EXPECT_DEATH(use_after_release(), "retained while it is used");
}

TEST(Contexts, KernelsAndRecordsStayOnTheirDevice) {
  const cudaStream_t stream = NewStream(0);
  const cudaEvent_t event = NewEvent(1);
  EXPECT_DEATH(Launch(stream, [] {}), "belong to the current device");
  EXPECT_DEATH(cudaEventRecord(event, stream), "stream of its own device");
}

TEST(Contexts, NothingWaitsForAWholeDevice) {
  float* const memory = DeviceFloats(0);
  EXPECT_DEATH(cudaDeviceSynchronize(), "whole device");
  EXPECT_DEATH((cuCtxSynchronize(), cudaSetDevice(0)), "only just before memory is unmapped");
  Store(1, memory, NewStream(0));
  Ok(cuCtxSynchronize());
  Ok(cudaFree(memory));
  EXPECT_EQ(cudaSetDevice(0), cudaSuccess);
}

TEST(Streams, RunApartUnlessAnEventOrdersThem) {
  float* const x = DeviceFloats(0);
  const cudaStream_t writer = NewStream(0);
  const cudaStream_t reader = NewStream(0);
  const cudaEvent_t written = NewEvent(0);
  EXPECT_EQ(cudaEventQuery(written), cudaSuccess);
  auto gate = Hold(writer);
  Store(7, x, writer);
  Ok(cudaEventRecord(written, writer));
  EXPECT_TRUE(std::isnan(Load(x, reader)));
  EXPECT_EQ(cudaEventQuery(written), cudaErrorNotReady);

  Ok(cudaStreamWaitEvent(reader, written, 0));
  Ok(cudaEventRecord(written, NewStream(0)));  // This changes no earlier wait.
  Ok(cudaEventSynchronize(written));
  EXPECT_EQ(cudaStreamQuery(reader), cudaErrorNotReady);
  gate.reset();
  EXPECT_EQ(Load(x, reader), 7);
}

TEST(Streams, DelaysExposeAMissingWait) {
  float* const x = DeviceFloats(0);
  const cudaStream_t writer = NewStream(0);
  const cudaStream_t reader = NewStream(0);
  bool stale = false;
  for (int value = 0; value < 1000 && !stale; ++value) {
    Store(value, x, writer);
    stale = Load(x, reader) != static_cast<float>(value);
    Ok(cudaStreamSynchronize(writer));
  }
  EXPECT_TRUE(stale);
}

TEST(Streams, TheDefaultOneWaitsOnlyForBlockingOnes) {
  float* const x = DeviceFloats(0);
  const auto other = Hold(NewStream(0));
  const cudaStream_t blocking = NewStream(0, cudaStreamDefault);
  auto gate = Hold(blocking);
  Store(1, x, blocking);
  Store(2, x, nullptr);
  EXPECT_EQ(cudaStreamQuery(nullptr), cudaErrorNotReady);
  gate.reset();
  EXPECT_EQ(Load(x, blocking), 2);
}

TEST(Streams, AndEventsAreNotUsedAfterTheirEnd) {
  const cudaStream_t stream = NewStream(0);
  const cudaEvent_t event = NewEvent(0);
  Ok(cudaStreamDestroy(stream));
  Ok(cudaEventDestroy(event));
  EXPECT_DEATH(cudaStreamSynchronize(stream), "a stream must exist");
  EXPECT_DEATH(cudaEventQuery(event), "an event must exist");
}

TEST(Streams, CallbacksMakeNoCalls) {
  const cudaStream_t stream = NewStream(0);
  const cudaHostFn_t call = [](void*) { cudaSetDevice(0); };
  EXPECT_DEATH((cudaLaunchHostFunc(stream, call, nullptr), cudaStreamSynchronize(stream)),
               "a callback must make no CUDA call");
}

TEST(Streams, AFaultReachesCallbacksAndStays) {
  const auto fail = [] {
    const cudaStream_t stream = NewStream(0);
    auto gate = Hold(stream);
    cudaError_t seen = cudaSuccess;
    const cudaStreamCallback_t note = [](cudaStream_t, cudaError_t error, void* to) {
      *static_cast<cudaError_t*>(to) = error;
    };
    Ok(cudaStreamAddCallback(stream, note, &seen, 0));
    FailGpu(0);
    gate.reset();
    const cudaError_t returned = cudaStreamSynchronize(stream);
    std::_Exit(returned == cudaErrorLaunchFailure && seen == returned ? 0 : 1);
  };
  EXPECT_EXIT(fail(), testing::ExitedWithCode(0), "");
}

TEST(Memory, IsOutOfTheCpusReach) {
  volatile float* const x = DeviceFloats(0);
  EXPECT_EXIT(*x = 1, testing::KilledBySignal(SIGSEGV), "");
  EXPECT_DEATH(Reach(DeviceFloats(0), 4), "only a kernel");
}

TEST(Memory, RangesAndDirectionsAreChecked) {
  float* const x = DeviceFloats(0);
  float* const y = DeviceFloats(0, 8);
  const cudaStream_t stream = NewStream(0);
  EXPECT_DEATH(Copy(y, x, 17, stream), "within one allocation");
  EXPECT_DEATH(Load(x + 4, stream), "beyond its end");
  EXPECT_DEATH(Copy(y, y + 1, 8, stream), "must not overlap");
  EXPECT_DEATH(Copy(y, x, 4, stream, cudaMemcpyHostToDevice), "match its direction");
}

TEST(Memory, OfAnotherGpuNeedsPeerAccessInThatDirection) {
  float* const remote = DeviceFloats(3);
  float* const local = DeviceFloats(2);
  const cudaStream_t stream = NewStream(2);
  EXPECT_DEATH(Copy(local, remote, 4, stream), "needs peer access");
  EXPECT_DEATH(cudaDeviceEnablePeerAccess(1, 0), "only where it is possible");
  Ok(cudaDeviceEnablePeerAccess(3, 0));
  EXPECT_EQ(cudaDeviceEnablePeerAccess(3, 0), cudaErrorPeerAccessAlreadyEnabled);
  const int64_t before = Count().bytes_to_peer;
  Store(5, remote, stream);
  Copy(local, remote, 4, stream);
  EXPECT_EQ(Load(local, stream), 5);
  EXPECT_EQ(Count().bytes_to_peer - before, 4);
  EXPECT_DEATH(Load(local, NewStream(3)), "needs peer access");
}

TEST(Memory, OfTheHostMustBePinned) {
  float* const x = DeviceFloats(0);
  const cudaStream_t stream = NewStream(0);
  float pageable = 0;
  EXPECT_DEATH(Copy(x, &pageable, 4, stream), "needs pinned host memory");
  EXPECT_DEATH(Load(&pageable, stream), "not pinned");
  void* pinned = nullptr;
  Ok(cudaHostAlloc(&pinned, 4, cudaHostAllocPortable));
  Store(3, x, stream);
  Copy(pinned, x, 4, stream);
  Ok(cudaStreamSynchronize(stream));
  EXPECT_EQ(*static_cast<float*>(pinned), 3);
  EXPECT_DEATH(cudaFree(pinned), "the call that matches");
}

TEST(Memory, IsFreedOnceAndNotWhileInUse) {
  float* const x = DeviceFloats(0);
  const cudaStream_t stream = NewStream(0);
  auto gate = Hold(stream);
  EXPECT_DEATH((Copy(x, x + 1, 4, stream), cudaFree(x)), "while queued work uses it");
  EXPECT_DEATH((Store(1, x, stream), cudaFree(x), gate.reset(), cudaStreamSynchronize(stream)),
               "after it is freed");
  Ok(cudaFree(x));
  EXPECT_DEATH(cudaFree(x), "freed once");
}

TEST(Memory, RunsOut) {
  Ok(cudaSetDevice(0));
  void* address = nullptr;
  EXPECT_EQ(cudaMalloc(&address, size_t{5} << 30), cudaErrorMemoryAllocation);
}

}  // namespace
}  // namespace gradkv::doubles
