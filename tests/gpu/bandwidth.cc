// The add kernel and staging, each beside the plain copy that bounds it.

#include <algorithm>
#include <cstring>
#include <functional>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/synchronization/blocking_counter.h"
#include "absl/time/clock.h"
#include "device/cuda_device.h"
#include "server/config.h"
#include "server/local/local_back_end.h"
#include "tests/device/finish.h"
#include "tests/gpu/checks.h"
#include "tests/gpu/verdict.h"

namespace gradkv::check {
namespace {

constexpr int kTargetPercent = 85;
constexpr int kRepeats = 8;  // Of a copy or a kernel, so that one wait counts for little.

// In GB/s, from the fastest of a few runs that each move `bytes`.
double Rate(size_t bytes, const std::function<void()>& run) {
  absl::Duration fastest = absl::InfiniteDuration();
  for (int i = 0; i < 6; ++i) {
    const absl::Time start = absl::Now();
    run();
    fastest = std::min(fastest, absl::Now() - start);
  }
  return bytes / absl::ToDoubleNanoseconds(fastest);
}

double PlainCopyRate(void* to, const void* from, size_t bytes) {
  cudaStream_t stream = nullptr;
  Must(cudaSetDevice(0));
  Must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const double rate = Rate(kRepeats * bytes, [&] {
    for (int i = 0; i < kRepeats; ++i) {
      Must(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    }
    Must(cudaStreamSynchronize(stream));
  });
  Must(cudaStreamDestroy(stream));
  return rate;
}

void Judge(double rate, std::string_view baseline, double baseline_rate) {
  const int percent = static_cast<int>(100 * rate / baseline_rate);
  const std::string figures =
      absl::StrFormat("%.1f GB/s, %d%% of a %s copy's %.1f; target %d%%", rate, percent, baseline,
                      baseline_rate, kTargetPercent);
  if (percent < kTargetPercent) Fail(figures);
  Pass(figures);
}

// One worker's tensor goes between its GPU and the daemon's own memory, chunk by chunk.
void MeasureStaging(size_t bytes, bool down) {
  const std::unique_ptr<Device> device = MakeCudaDevice(0);
  const DeviceMemory tensor = Must(device->Allocate(bytes));
  const DeviceMemory pinned = Must(device->AllocateStaging(bytes));
  std::vector<std::byte> host(bytes);
  std::memset(down ? pinned.get() : host.data(), 1, bytes);
  std::memset(down ? host.data() : pinned.get(), 0, bytes);
  const double up_rate = PlainCopyRate(tensor.get(), pinned.get(), bytes);

  const Config config;
  ThreadPool pool(config.threads);
  const std::unique_ptr<LocalBackEnd> back_end = Must(LocalBackEnd::Create({}, pool));
  const std::unique_ptr<LocalReducer> reducer = Must(back_end->ForWorkers({0}));
  const size_t chunks = bytes / config.chunk_size;
  const double rate = Rate(bytes, [&] {
    absl::BlockingCounter pending(chunks);
    for (size_t chunk = 0; chunk < chunks; ++chunk) {
      const size_t at = chunk * config.chunk_size;
      LocalPass pass{.bytes = config.chunk_size, .chunk = chunk, .chunk_count = chunks};
      if (down) {
        pass.inputs = {{0, tensor.get() + at, 1, 0}};
        pass.result = &host[at];
      } else {
        pass.source =
            absl::MakeCordFromExternal({reinterpret_cast<char*>(&host[at]), pass.bytes}, [] {});
        pass.outputs = {{0, tensor.get() + at, 0}};
      }
      reducer->Run(std::move(pass), [&](const absl::Status& status) {
        Must(status);
        pending.DecrementCount();
      });
    }
    pending.Wait();
  });

  const double down_rate = PlainCopyRate(pinned.get(), tensor.get(), bytes);
  if (std::memcmp(pinned.get(), host.data(), bytes) != 0) Fail("the bytes did not arrive");
  Judge(rate, "pinned", down ? down_rate : up_rate);
}

}  // namespace

// Bytes read and bytes written both count.
void MeasureAdd(size_t bytes) {
  const std::unique_ptr<Device> device = MakeCudaDevice(0);
  const DeviceMemory memory = Must(device->Allocate(3 * bytes));
  const std::unique_ptr<Stream> stream = Must(device->CreateStream());
  std::byte* const first = memory.get();
  Must(cudaSetDevice(0));
  Must(cudaMemsetAsync(first, 0x3C, 3 * bytes, nullptr));
  Must(cudaStreamSynchronize(nullptr));
  const std::vector<Sum> sums = {
      {bytes / sizeof(float), {{first, 0.25}, {first + bytes, 0.75}}, first + 2 * bytes}};
  const double rate = Rate(kRepeats * 3 * bytes, [&] {
    for (int i = 0; i < kRepeats; ++i) stream->Add(DType::kFloat32, sums);
    Must(Finish(*stream));
  });
  Judge(rate, "device", 2 * PlainCopyRate(first + bytes, first, bytes));
}

void MeasureStagingDown(size_t bytes) { MeasureStaging(bytes, /*down=*/true); }
void MeasureStagingUp(size_t bytes) { MeasureStaging(bytes, /*down=*/false); }

}  // namespace gradkv::check
