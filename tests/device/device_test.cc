#include "device/device.h"

#include <algorithm>
#include <future>
#include <random>
#include <string>
#include <vector>

#include "device/cuda_device.h"
#include "device/host_device.h"
#include "gtest/gtest.h"
#include "tests/device/random_delays.h"
#include "tests/tensor/reference.h"

namespace gradkv {
namespace {

using reference::Bytes;
using reference::SameBits;

absl::Status Finish(Stream& stream) {
  std::promise<absl::Status> promise;
  std::future<absl::Status> future = promise.get_future();
  stream.Notify([promise = std::move(promise)](absl::Status status) mutable {
    promise.set_value(std::move(status));
  });
  return future.get();
}

// The contract of device.h, for each kind of device. With one GPU, both ends are that one.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "Host") {
      for (const unsigned seed : {1, 2}) devices_.push_back(MakeHostDevice(RandomDelays(seed)));
    } else {
      const absl::StatusOr<std::vector<CudaGpu>> gpus = ListCudaGpus();
      if (!gpus.ok()) GTEST_SKIP() << "needs a GPU: " << gpus.status().message();
      devices_ = OpenCudaDevices(gpus->size() > 1 ? std::vector{0, 1} : std::vector{0}).value();
    }
    near_stream_ = near().CreateStream().value();
    far_stream_ = far().CreateStream().value();
  }

  Device& near() { return *devices_.front(); }
  Device& far() { return *devices_.back(); }

  std::byte* Keep(absl::StatusOr<DeviceMemory> memory) {
    return memory_.emplace_back(std::move(memory).value()).get();
  }

  // To the near device, `skew` bytes past an aligned address.
  std::byte* Upload(const Bytes& bytes, size_t skew = 0) {
    std::byte* const staging = Keep(near().AllocateStaging(bytes.size() + 1));
    std::byte* const data = Keep(near().Allocate(bytes.size() + skew + 1)) + skew;
    std::ranges::copy(bytes, staging);
    near_stream_->Copy(staging, bytes.size(), data);
    return data;
  }

  Bytes Download(Device& device, Stream& stream, const std::byte* data, size_t size) {
    std::byte* const staging = Keep(device.AllocateStaging(size + 1));
    stream.Copy(data, size, staging);
    EXPECT_EQ(Finish(stream), absl::OkStatus());
    return {staging, staging + size};
  }

  void CheckAdd(DType dtype, size_t count, size_t term_count, bool aligned) {
    std::vector<Bytes> inputs(term_count);
    std::vector<Term> on_host;
    std::vector<Term> on_device;
    std::byte* last = nullptr;
    for (Bytes& input : inputs) {
      input = reference::AwkwardElements(dtype, count + 1, random_);
      const double scale = IsInteger(dtype) ? 1 : std::uniform_real_distribution(0.0, 1.0)(random_);
      last = Upload(input, aligned ? 0 : random_() % 8);
      on_host.push_back({input.data(), scale});
      on_device.push_back({last, scale});
    }
    near_stream_->Add(dtype, count, on_device, last);
    Bytes expected = inputs.back();  // Its final element must stay as it is.
    std::ranges::copy(reference::Sum(dtype, count, on_host), expected.begin());
    EXPECT_TRUE(SameBits(Download(near(), *near_stream_, last, expected.size()), expected))
        << Name(dtype) << " " << count << " x " << term_count;
  }

  std::mt19937 random_{1};
  Devices devices_;
  std::vector<DeviceMemory> memory_;
  std::unique_ptr<Stream> near_stream_;
  std::unique_ptr<Stream> far_stream_;
};

TEST_P(DeviceTest, AddsInPlaceAtAnyLengthAndAlignment) {
  for (const DType dtype : kAllDTypes) {
    for (const size_t count : {0, 1, 255, 1031}) {
      CheckAdd(dtype, count, 2, /*aligned=*/false);
      CheckAdd(dtype, count, Stream::kMaxTerms, /*aligned=*/false);
    }
    CheckAdd(dtype, 300'001, 3, /*aligned=*/true);
  }
}

TEST_P(DeviceTest, AnEventOrdersACopyBetweenDevices) {
  const std::unique_ptr<Event> uploaded = near().CreateEvent().value();
  for (int round = 0; round < 50; ++round) {
    const Bytes bytes = reference::AwkwardElements(DType::kInt32, 1000, random_);
    std::byte* const copy = Keep(far().Allocate(bytes.size()));
    const std::byte* const original = Upload(bytes);
    near_stream_->Record(*uploaded);
    far_stream_->Wait(*uploaded);
    far_stream_->Copy(original, bytes.size(), copy);
    ASSERT_TRUE(SameBits(Download(far(), *far_stream_, copy, bytes.size()), bytes));
  }
}

TEST_P(DeviceTest, AWaitIgnoresLaterRecords) {
  const std::unique_ptr<Event> near_event = near().CreateEvent().value();
  const std::unique_ptr<Event> far_event = far().CreateEvent().value();
  // If the first wait followed its event to the last record, the streams would wait for each other.
  Upload(Bytes(1000));
  far_stream_->Wait(*near_event);
  far_stream_->Record(*far_event);
  near_stream_->Wait(*far_event);
  near_stream_->Record(*near_event);
  EXPECT_EQ(Finish(*near_stream_), absl::OkStatus());
}

TEST_P(DeviceTest, DestroyingAStreamFinishesItsWorkInOrder) {
  std::vector<int> order;
  for (int i = 0; i < 3; ++i) {
    Upload(Bytes(1000));
    near_stream_->Notify([&order, i](const absl::Status&) { order.push_back(i); });
  }
  near_stream_.reset();
  EXPECT_EQ(order, (std::vector{0, 1, 2}));
}

TEST_P(DeviceTest, TooMuchMemoryIsAnError) {
  EXPECT_EQ(near().Allocate(size_t{1} << 60).status().code(), absl::StatusCode::kResourceExhausted);
}

INSTANTIATE_TEST_SUITE_P(Kinds, DeviceTest, testing::Values("Host", "Cuda"),
                         [](const auto& kind) { return kind.param; });

TEST(HostDeviceTest, AFailureIsReportedOnceAndHoldsUpNoOtherStream) {
  const auto device = MakeHostDevice([calls = 0]() mutable {
    return ++calls == 1 ? absl::InternalError("broken") : absl::OkStatus();
  });
  const auto event = device->CreateEvent().value();
  const auto failing = device->CreateStream().value();
  const auto waiting = device->CreateStream().value();
  const std::byte from{7};
  std::byte to{0};
  failing->Copy(&from, 1, &to);
  failing->Record(*event);
  waiting->Wait(*event);
  EXPECT_EQ(Finish(*waiting), absl::OkStatus());
  EXPECT_EQ(Finish(*failing), absl::InternalError("broken"));
  EXPECT_EQ(to, std::byte{0});

  failing->Copy(&from, 1, &to);
  EXPECT_EQ(Finish(*failing), absl::OkStatus());
  EXPECT_EQ(to, from);
}

}  // namespace
}  // namespace gradkv
