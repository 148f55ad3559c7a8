#include "device/host_device.h"

#include <cstdlib>
#include <cstring>
#include <deque>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace gradkv {
namespace {

struct HostEvent final : Event {
  std::shared_ptr<absl::Notification> reached;  // A new one for each Record().
};

class HostStream final : public Stream {
 public:
  explicit HostStream(StreamHook hook)
      : hook_(std::move(hook)), thread_([this] {
          while (Step step = Next()) std::move(step)();
        }) {}

  ~HostStream() override {
    Queue(nullptr);
    thread_.join();
  }

  void Copy(const std::byte* from, size_t bytes, std::byte* to) override {
    Queue([=, this] {
      if (Healthy()) std::memcpy(to, from, bytes);
    });
  }

  void Add(DType dtype, std::span<const Sum> sums) override {
    for (const Sum& sum : sums) CHECK(!sum.terms.empty() && sum.terms.size() <= Sum::kMaxTerms);
    Queue([dtype, this, kept = std::vector(sums.begin(), sums.end())] {
      if (!Healthy()) return;
      for (const Sum& sum : kept) Combine(dtype, sum.count, sum.terms, {&sum.output, 1});
    });
  }

  void Record(Event& event) override {
    auto reached = std::make_shared<absl::Notification>();
    static_cast<HostEvent&>(event).reached = reached;
    Queue([reached = std::move(reached)] { reached->Notify(); });
  }

  void Wait(const Event& event) override {
    if (auto reached = static_cast<const HostEvent&>(event).reached) {
      Queue([reached = std::move(reached)] { reached->WaitForNotification(); });
    }
  }

  void Notify(Callback done) override {
    Queue([this, done = std::move(done)]() mutable {
      std::move(done)(std::exchange(error_, absl::OkStatus()));
    });
  }

 private:
  using Step = absl::AnyInvocable<void() &&>;  // An empty one ends the thread.

  void Queue(Step step) {
    const absl::MutexLock lock(mutex_);
    steps_.push_back(std::move(step));
  }

  Step Next() {
    const absl::MutexLock lock(mutex_, absl::Condition(this, &HostStream::HasSteps));
    Step step = std::move(steps_.front());
    steps_.pop_front();
    return step;
  }

  bool HasSteps() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !steps_.empty(); }

  bool Healthy() {
    if (hook_ && error_.ok()) error_ = hook_();
    return error_.ok();
  }

  // Only the stream's thread uses these two.
  StreamHook hook_;
  absl::Status error_;

  absl::Mutex mutex_;
  std::deque<Step> steps_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

class HostDevice final : public Device {
 public:
  explicit HostDevice(StreamHook hook) : hook_(std::move(hook)) {}

  absl::StatusOr<DeviceMemory> Allocate(size_t bytes) override {
    auto* const data = static_cast<std::byte*>(std::malloc(bytes));
    if (data == nullptr && bytes > 0) {
      return absl::ResourceExhaustedError(
          absl::StrCat("a host device cannot allocate ", bytes, " bytes"));
    }
    return DeviceMemory(data, [](std::byte* unused) { std::free(unused); });
  }

  absl::StatusOr<DeviceMemory> AllocateStaging(size_t bytes) override { return Allocate(bytes); }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    return std::make_unique<HostEvent>();
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    try {
      return std::make_unique<HostStream>(hook_);
    } catch (const std::system_error& error) {
      return absl::ResourceExhaustedError(
          absl::StrCat("a host device cannot start a stream's thread: ", error.what()));
    }
  }

  bool Reaches(const Device& /*peer*/) override { return true; }

 private:
  const StreamHook hook_;
};

}  // namespace

std::unique_ptr<Device> MakeHostDevice(StreamHook hook) {
  return std::make_unique<HostDevice>(std::move(hook));
}

}  // namespace gradkv
