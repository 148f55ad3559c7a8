#include "tests/doubles/streams.h"

#include <chrono>
#include <map>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "tests/doubles/memory.h"

struct CUstream_st {};

namespace gradkv::doubles {
namespace {

struct Registry {
  std::recursive_mutex mutex;
  std::map<CUstream, std::shared_ptr<Stream>> streams;

  // By GPU and, for a per-thread stream, by thread.
  std::map<std::pair<Gpu*, std::thread::id>, CUstream> defaults;
};

Registry& Streams() {
  static auto* const registry = new Registry;
  return *registry;
}

struct RunningKernel {
  Gpu& gpu;
  std::vector<Use> uses;
};
thread_local RunningKernel* running_kernel = nullptr;

}  // namespace

bool Stream::Point::Reached() const {
  if (stream == nullptr) return true;
  const std::lock_guard lock(stream->mutex_);
  return stream->done_ >= count;
}

void Stream::Point::Await() const {
  if (stream == nullptr) return;
  std::unique_lock lock(stream->mutex_);
  stream->progress_.wait(lock, [&] { return stream->done_ >= count; });
}

CUstream Stream::Create(Gpu& gpu, bool blocking) {
  auto* const handle = new CUstream_st;  // Never freed, so that a stale handle stays invalid.
  const auto stream = std::make_shared<Stream>(gpu, blocking);
  std::thread([stream] { stream->Run(); }).detach();
  const std::lock_guard lock(Streams().mutex);
  Streams().streams[handle] = stream;
  return handle;
}

void Stream::Destroy(CUstream handle) {
  const std::lock_guard registry_lock(Streams().mutex);
  const auto node = Streams().streams.extract(handle);
  Require(!node.empty(), "a stream must be destroyed once, and only if it was created");
  const std::lock_guard lock(node.mapped()->mutex_);
  node.mapped()->destroyed_ = true;
  node.mapped()->work_.notify_one();
}

std::shared_ptr<Stream> Stream::Find(CUstream handle) {
  const std::lock_guard lock(Streams().mutex);
  if (handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
    const auto thread =
        handle == CU_STREAM_PER_THREAD ? std::this_thread::get_id() : std::thread::id();
    CUstream& made = Streams().defaults[{&CurrentGpu(), thread}];
    if (made == nullptr) made = Create(CurrentGpu(), /*blocking=*/true);
    handle = made;
  }
  const auto found = Streams().streams.find(handle);
  Require(found != Streams().streams.end(), "a stream must exist when it is used");
  return found->second;
}

void Stream::AwaitAll(const Gpu& gpu) {
  std::vector<Point> ends;
  {
    const std::lock_guard lock(Streams().mutex);
    for (const auto& [handle, stream] : Streams().streams) {
      if (&stream->gpu_ == &gpu) ends.push_back(stream->End());
    }
  }
  for (const Point& end : ends) end.Await();
}

Stream::Point Stream::Queue(std::function<void()> step) {
  std::vector<Point> earlier;
  if (blocking_) {
    const std::lock_guard lock(Streams().mutex);
    const CUstream legacy = Streams().defaults[{&gpu_, {}}];
    const bool is_legacy = legacy != nullptr && Streams().streams[legacy].get() == this;
    for (const auto& [handle, other] : Streams().streams) {
      if (&other->gpu_ == &gpu_ && other->blocking_ && (is_legacy || handle == legacy)) {
        earlier.push_back(other->End());
      }
    }
  }
  const std::lock_guard lock(mutex_);
  steps_.emplace_back([earlier = std::move(earlier), step = std::move(step)] {
    for (const Point& point : earlier) point.Await();
    step();
  });
  work_.notify_one();
  return {shared_from_this(), ++queued_};
}

Stream::Point Stream::QueueWork(std::function<void()> work) {
  thread_local std::minstd_rand random(std::random_device{}());
  const int64_t longest = Switch("DELAY_US", 200);
  // Half of the work has none, so that one stream can overtake another by far.
  const std::chrono::microseconds delay(std::uniform_int_distribution(-longest, longest)(random));
  return Queue([this, delay, work = std::move(work)] {
    std::this_thread::sleep_for(delay);
    if (gpu_.failure == CUDA_SUCCESS) work();
  });
}

Stream::Point Stream::End() {
  const std::lock_guard lock(mutex_);
  return {shared_from_this(), queued_};
}

void Stream::Run() {
  BecomeStreamThread();
  std::unique_lock lock(mutex_);
  while (true) {
    work_.wait(lock, [&] { return destroyed_ || !steps_.empty(); });
    if (steps_.empty()) return;
    std::function<void()> step = std::move(steps_.front());
    steps_.pop_front();
    lock.unlock();
    step();
    step = nullptr;  // Its memory is no longer in use by the time that anyone sees it done.
    lock.lock();
    ++done_;
    progress_.notify_all();
  }
}

int Launch(CUstream stream, std::function<void()> kernel) {
  Gpu& gpu = CurrentGpu();
  const std::shared_ptr<Stream> queue = Stream::Find(stream);
  Require(&queue->gpu() == &gpu, "a kernel's stream must belong to the current device");
  if (gpu.failure != CUDA_SUCCESS) return gpu.failure;
  Add(&Counters::launches, 1);
  if (Fails("kernels")) return CUDA_SUCCESS;
  queue->QueueWork([&gpu, kernel = std::move(kernel)] {
    RunningKernel running{gpu};
    running_kernel = &running;
    kernel();
    running_kernel = nullptr;
  });
  return CUDA_SUCCESS;
}

void* Reach(const void* address, size_t bytes) {
  Require(running_kernel != nullptr, "only a kernel can reach device memory");
  if (bytes == 0) return const_cast<void*>(address);
  const Use& use = running_kernel->uses.emplace_back(BeginUse(running_kernel->gpu, address, bytes));
  Require(use.extent != nullptr, "a kernel cannot reach host memory that is not pinned");
  return use.data;
}

}  // namespace gradkv::doubles
