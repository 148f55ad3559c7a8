#include "device/device.h"

#include <algorithm>
#include <array>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "device/cuda_device.h"
#include "device/host_device.h"
#include "device/sum_packing.h"
#include "gtest/gtest.h"
#include "tests/device/finish.h"
#include "tests/device/random_delays.h"
#include "tests/tensor/reference.h"

namespace gradkv {
namespace {

using reference::Bytes;
using reference::SameBits;

// The contract of device.h, for each kind of device. Without two GPUs that are peers, both ends are
// one GPU.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "Host") {
      for (const unsigned seed : {1, 2}) devices_.push_back(MakeHostDevice(RandomDelays(seed)));
    } else {
      const absl::StatusOr<std::vector<CudaGpu>> gpus = ListCudaGpus();
      if (absl::IsUnavailable(gpus.status()))
        GTEST_SKIP() << "needs a GPU: " << gpus.status().message();
      ASSERT_EQ(gpus.status(), absl::OkStatus());
      devices_.push_back(MakeCudaDevice(0));
      devices_.push_back(MakeCudaDevice(gpus->size() > 1 && (*gpus)[1].can_access[0] ? 1 : 0));
    }
    ASSERT_TRUE(far().Reaches(near()));
    near_stream_ = near().CreateStream().value();
    far_stream_ = far().CreateStream().value();
  }

  Device& near() { return *devices_.front(); }
  Device& far() { return *devices_.back(); }

  std::byte* Keep(absl::StatusOr<DeviceMemory> memory) {
    return memory_.emplace_back(std::move(memory).value()).get();
  }

  // To the near device.
  std::byte* Upload(const Bytes& bytes) {
    std::byte* const staging = Keep(near().AllocateStaging(bytes.size() + 1));
    std::byte* const data = Keep(near().Allocate(bytes.size() + 1));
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

  // Where a sum's terms and output lie, as bytes past an aligned address.
  struct Shape {
    size_t count;
    std::vector<size_t> skews;
    std::optional<size_t> output_skew;  // If not in place of the last term.
  };

  // One Add() of all the sums, in one allocation, none of whose other bytes may change.
  void CheckAdd(DType dtype, const std::vector<Shape>& shapes) {
    Bytes before;
    std::vector<size_t> offsets;
    for (const Shape& shape : shapes) {
      std::vector<size_t> skews = shape.skews;
      if (shape.output_skew) skews.push_back(*shape.output_skew);
      for (const size_t skew : skews) {
        offsets.push_back((before.size() + 16) / 16 * 16 + skew);
        before.resize(offsets.back(), std::byte{0xA5});
        const Bytes elements = reference::AwkwardElements(dtype, shape.count + 1, random_);
        before.insert(before.end(), elements.begin(), elements.end());
      }
    }
    std::byte* const data = Upload(before);
    Bytes expected = before;
    std::vector<Sum> sums(shapes.size());
    for (size_t i = 0, next = 0; i < shapes.size(); ++i) {
      std::vector<Term> on_host;
      for (size_t term = 0; term < shapes[i].skews.size(); ++term, ++next) {
        const bool plain = IsInteger(dtype) || random_() % 3 == 0;
        const double scale = plain ? 1 : std::uniform_real_distribution(0.0, 1.0)(random_);
        on_host.push_back({before.data() + offsets[next], scale});
        sums[i].terms.push_back({data + offsets[next], scale});
      }
      const size_t output = shapes[i].output_skew ? offsets[next++] : offsets[next - 1];
      sums[i].count = shapes[i].count;
      sums[i].output = data + output;
      const bool copied = on_host.size() == 1 && on_host[0].scale == 1;
      std::ranges::copy(
          copied ? Bytes(on_host[0].data, on_host[0].data + sums[i].count * ElementSize(dtype))
                 : reference::Sum(dtype, sums[i].count, on_host),
          expected.data() + output);
    }
    near_stream_->Add(dtype, sums);
    EXPECT_TRUE(SameBits(Download(near(), *near_stream_, data, expected.size()), expected))
        << Name(dtype);
  }

  std::mt19937 random_{1};
  Devices devices_;
  std::vector<DeviceMemory> memory_;
  std::unique_ptr<Stream> near_stream_;
  std::unique_ptr<Stream> far_stream_;
};

TEST_P(DeviceTest, AddsAtEveryAlignmentAndShortLength) {
  for (const DType dtype : kAllDTypes) {
    std::vector<Shape> shapes;
    for (size_t skew = 0; skew < 16; ++skew) {
      for (size_t output_skew = 0; output_skew < 16; ++output_skew) {
        shapes.push_back({41, {skew, output_skew}, output_skew});
      }
      for (size_t count = 0; count < 34; ++count) {
        shapes.push_back({count, {skew, skew}});
        shapes.push_back({count, {skew}, ElementSize(dtype)});
      }
    }
    CheckAdd(dtype, shapes);
  }
}

TEST_P(DeviceTest, AddsManySumsOfAnySizeAtOnce) {
  for (const DType dtype : kAllDTypes) {
    std::vector<Shape> shapes = {{300'001, {0, 0, 0}}, {20'000, {3, 0}, 1}};
    for (int i = 0; i < 100; ++i) {
      const size_t count = i % 10 == 0 ? 8190 + random_() % 5 : random_() % 300;
      std::vector<size_t> skews(1 + random_() % Sum::kMaxTerms);
      for (size_t& skew : skews) skew = random_() * ElementSize(dtype) % 16;
      shapes.push_back({count, skews, i % 2 == 0 ? std::optional<size_t>(0) : std::nullopt});
    }
    CheckAdd(dtype, shapes);
  }
}

TEST_P(DeviceTest, StagingMemoryServesEveryDevice) {
  const Bytes bytes = reference::AwkwardElements(DType::kInt32, 1000, random_);
  std::byte* const staging = Keep(near().AllocateStaging(bytes.size()));
  std::byte* const data = Keep(far().Allocate(bytes.size()));
  std::ranges::copy(bytes, staging);
  far_stream_->Copy(staging, bytes.size(), data);
  EXPECT_TRUE(SameBits(Download(far(), *far_stream_, data, bytes.size()), bytes));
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

TEST(PackSumsTest, AllButTheEdgesOfAMisalignedSumAreVectors) {
  alignas(16) std::array<std::byte, 32> memory{};
  const Sum sum{1000, {{&memory[4], 1}, {&memory[8], 1}}, &memory[12]};
  const std::vector<SumLaunch> launches = PackSums(DType::kFloat32, std::vector(49, sum));
  ASSERT_EQ(launches.size(), 2);
  EXPECT_EQ(launches[0].sum_count, 48);
  EXPECT_EQ(launches[0].sums[0].vectors, 247);
}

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
