// What the client promises about device memory, on simulated GPUs. tests/gpu checks the arithmetic.

#include <cuda.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "tests/doubles/simulated_gpu.h"
#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

constexpr char kOnDoubles[] = "tests/device/gradkv_on_doubles";
constexpr int64_t kCount = 3000;
constexpr size_t kBytes = kCount * sizeof(float);

void Must(int result) { CHECK_EQ(result, CUDA_SUCCESS); }

// A program's own use of one GPU: a stream and some memory. It leaves no context current.
class Program {
 public:
  explicit Program(int gpu = 0) {
    Must(cuInit(0));
    Must(cuDeviceGet(&device_, gpu));
    Must(cuDevicePrimaryCtxRetain(&context_, device_));
    Do([&] { return cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING); });
    Do([&] { return cuMemAlloc(&memory_, kBytes); });
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() {
    Do([&] { return cuStreamSynchronize(stream_); });
    Do([&] { return cuMemFree(memory_); });
    Do([&] { return cuStreamDestroy(stream_); });
    Must(cuDevicePrimaryCtxRelease(device_));
  }

  CUcontext context() const { return context_; }
  CUstream stream() const { return stream_; }
  TensorView own() const {
    auto* data = reinterpret_cast<float*>(memory_);  // NOLINT(performance-no-int-to-ptr)
    return TensorView(data, {kCount}).On(stream_);
  }

  void Queue(const std::function<void()>& kernel) const {
    Do([&] { return doubles::Launch(stream_, kernel); });
  }

  void QueueFill(const TensorView& x, float value) const {
    Queue([=] { std::fill_n(Reach(x), x.spec.elements(), value); });
  }

  Floats Read(const TensorView& x) const {
    Floats values(x.spec.elements());
    Queue([&] { std::copy_n(Reach(x), values.size(), values.begin()); });
    Do([&] { return cuStreamSynchronize(stream_); });
    return values;
  }

  static float* Reach(const TensorView& x) {
    return static_cast<float*>(doubles::Reach(x.data, x.spec.bytes()));
  }

 private:
  void Do(const std::function<int()>& call) const {
    Must(cuCtxPushCurrent(context_));
    Must(call());
    CUcontext popped = nullptr;
    Must(cuCtxPopCurrent(&popped));
  }

  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  CUdeviceptr memory_ = 0;
};

int64_t HostTraffic() { return doubles::Count().bytes_to_host + doubles::Count().bytes_to_device; }

// The client runs on the test's own thread, so that the doubles' counters are its alone.
class OnGpu : public testing::Test {
 protected:
  std::unique_ptr<Client> Connect(const Job& job = {.hosts = {0}}) const {
    return Client::Connect(cluster_.WorkerOptions(job, 0)).value();
  }

  const Cluster cluster_{{.program = kOnDoubles}};
  const Program program_;
  const TensorView x_ = program_.own();
};

TEST_F(OnGpu, AnEmptyTensorCostsNoCopyAndAnyOtherOneEachWay) {
  const std::unique_ptr<Client> kv = Connect();
  const Tensor empty = kv->Empty({2, kCount}, DType::kFloat32, 0).value();
  EXPECT_EQ(empty.gpu(), 0);
  EXPECT_TRUE(AllEqual(program_.Read(empty), 0));
  const TensorView half =
      TensorView(empty.values<float>().data() + kCount, {kCount}).On(program_.stream());
  ASSERT_OK(kv->Init("w", Floats(kCount, 10), {.optimizer = Sgd{1}}));
  const int64_t host_traffic = HostTraffic();
  double value = 10;
  for (const auto& [x, copies] : {std::pair{half, 0}, {x_, 2}}) {
    program_.QueueFill(x, 1);
    const int64_t before = doubles::Count().device_copies;
    ASSERT_OK(kv->PushPull("w", x, x));
    EXPECT_EQ(doubles::Count().device_copies - before, copies);
    EXPECT_TRUE(AllEqual(program_.Read(x), --value));
  }
  EXPECT_EQ(HostTraffic(), host_traffic);
}

TEST_F(OnGpu, CallsFollowTheStreamAndDoNotWaitForIt) {
  const std::unique_ptr<Client> kv = Connect();
  ASSERT_OK(kv->Init({"a", "b"}, {Floats(kCount), Floats(kCount)}));
  ASSERT_OK(kv->Pull("a", x_));
  absl::Notification go;
  program_.Queue([&] { go.WaitForNotification(); });
  program_.QueueFill(x_, 1);
  const Future<> first = kv->Push("a", x_);
  program_.QueueFill(x_, 2);
  kv->Push("b", x_);
  program_.QueueFill(x_, 3);
  const Future<> pulled = kv->Pull("a", x_);
  EXPECT_FALSE(first.Ready());
  go.Notify();
  ASSERT_OK(pulled);
  EXPECT_TRUE(AllEqual(program_.Read(x_), 1));
  EXPECT_TRUE(AllEqual(kv->Pull("b").Wait().value(), 2));
}

TEST_F(OnGpu, AnOutputIsNotWrittenWhileItsOwnStreamStillReadsIt) {
  for (const Job& job : {Job{.hosts = {0}}, Job{.hosts = {0}, .over_tcp = {0}}}) {
    const std::unique_ptr<Client> kv = Connect(job);
    const Program reader;
    const TensorView out = reader.own();
    reader.QueueFill(out, 1);
    ASSERT_OK(kv->Init("w", out));
    program_.QueueFill(x_, 2);
    float read = 0;
    reader.Queue([&] {
      absl::SleepFor(absl::Milliseconds(200));  // Time for a call that ignores this stream to end.
      read = Program::Reach(out)[0];
    });
    ASSERT_OK(kv->PushPull("w", x_, out));
    EXPECT_TRUE(AllEqual(reader.Read(out), 2));
    EXPECT_EQ(read, 1);
  }
}

TEST_F(OnGpu, TheCurrentContextStaysAsItWas) {
  const Program other(1);
  for (CUcontext before : {CUcontext{}, other.context()}) {
    Must(cuCtxSetCurrent(before));
    {
      const std::unique_ptr<Client> kv = Connect();
      ASSERT_OK(kv->Empty({kCount}, DType::kFloat32, 0));
      program_.QueueFill(x_, 1);
      ASSERT_OK(kv->AllReduce("x", x_));
    }
    CUcontext after = nullptr;
    Must(cuCtxGetCurrent(&after));
    EXPECT_EQ(after, before);
  }
  Must(cuCtxSetCurrent(nullptr));
}

TEST_F(OnGpu, RepeatedCallsOpenNothingNewAndCloseLeavesNothingOpen) {
  const std::unique_ptr<Client> kv = Connect();
  ASSERT_OK(kv->Init({"pushed", "pulled"}, {Floats(kCount, 1), Floats(kCount, 1)}));
  ASSERT_OK(kv->Pull("pulled", x_));
  const int64_t handles = doubles::Count().open_handles;
  EXPECT_EQ(handles, 2) << "one event and one slab";
  for (int step = 0; step < 5; ++step) {
    ASSERT_OK(kv->Push("pushed", x_));
    ASSERT_OK(kv->Pull("pulled", x_));
    EXPECT_EQ(doubles::Count().open_handles, handles);
  }
  kv->PushPull("pushed", x_, x_);
  ASSERT_OK(kv->Close());
  EXPECT_EQ(doubles::Count().open_handles, 0);
  EXPECT_FAILS(kv->Push("pushed", x_), kFailedPrecondition, "closed");
}

TEST_F(OnGpu, AnEmptyTensorOutlivesItsClientAndMayBeDroppedWhileInUse) {
  std::optional<Tensor> empty;
  {
    const std::unique_ptr<Client> kv = Connect();
    empty = kv->Empty({kCount}, DType::kFloat32, 0).value();
    program_.QueueFill(*empty, 7);
    ASSERT_OK(kv->AllReduce("x", empty->On(program_.stream())));
  }
  cluster_.ExpectServes({.hosts = {0}});
  EXPECT_TRUE(AllEqual(program_.Read(*empty), 7));
  program_.Queue([] { absl::SleepFor(absl::Milliseconds(50)); });
  program_.QueueFill(*empty, 8);
  empty.reset();
  EXPECT_EQ(doubles::Count().open_handles, 0);
}

TEST_F(OnGpu, OverTcpTensorsGoThroughTheHostWithOneNotice) {
  testing::internal::CaptureStderr();
  const std::unique_ptr<Client> kv = Connect({.hosts = {0}, .over_tcp = {0}});
  const Program other(1);
  const Tensor empty = kv->Empty({kCount}, DType::kFloat32, 1).value();
  EXPECT_TRUE(AllEqual(other.Read(empty), 0));
  program_.QueueFill(x_, 3);
  EXPECT_OK(kv->Init("w", x_, {.optimizer = Sgd{2}}));
  EXPECT_OK(kv->PushPull("w", x_, empty.On(other.stream())));
  EXPECT_OK(kv->Close());
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(AllEqual(other.Read(empty), -3));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1) << said;
  EXPECT_NE(said.find("through host memory"), std::string::npos) << said;
}

TEST_F(OnGpu, AStreamThatNeverAdvancesFailsItsCallsAndHoldsUpNothingElse) {
  const std::unique_ptr<Client> kv = Connect();
  const absl::Duration timeout = absl::Milliseconds(100);
  const Program healthy;
  healthy.QueueFill(healthy.own(), 1);
  ASSERT_OK(kv->Init("w", healthy.own()));
  absl::Notification go;
  program_.Queue([&] { go.WaitForNotification(); });
  EXPECT_FAILS(kv->Init("w", x_, {.timeout = timeout}), kDeadlineExceeded, "\"w\"");
  EXPECT_FAILS(kv->Pull("w", x_, {.timeout = timeout}), kDeadlineExceeded, "\"w\"");
  healthy.QueueFill(healthy.own(), 2);
  EXPECT_OK(kv->Push("w", healthy.own()));
  EXPECT_TRUE(AllEqual(kv->Pull("w").Wait().value(), 2));
  EXPECT_FAILS(kv->Push("w", x_, {.timeout = timeout}), kDeadlineExceeded, "\"w\"");
  EXPECT_FAILS(kv->Close(), kDeadlineExceeded, "\"w\"");

  // The copies that are still queued have somewhere to go.
  EXPECT_GT(doubles::Count().open_handles, 0);
  go.Notify();
  program_.Read(x_);
  kv->Close().IgnoreError();
  EXPECT_EQ(doubles::Count().open_handles, 0);
}

TEST_F(OnGpu, WithNoRoomForASlotTensorsGoThroughTheHost) {
  setenv("GRADKV_DOUBLE_MEMORY", "20000000", /*overwrite=*/1);  // For the daemon.
  const Cluster small({.program = kOnDoubles});
  unsetenv("GRADKV_DOUBLE_MEMORY");
  const std::unique_ptr<Client> kv = Client::Connect(small.WorkerOptions({{0}}, 0)).value();
  std::vector<Tensor> filling;
  while (filling.size() < 20) {
    absl::StatusOr<Tensor> more = kv->Empty({kCount}, DType::kFloat32, 0);
    if (!more.ok()) break;
    filling.push_back(*std::move(more));
  }
  const TensorView shared = filling.at(0).On(program_.stream());
  testing::internal::CaptureStderr();
  program_.QueueFill(x_, 3);
  EXPECT_OK(kv->Init("w", x_, {.optimizer = Sgd{2}}));
  EXPECT_OK(kv->PushPull("w", x_, shared));
  EXPECT_OK(kv->Pull("w", x_));
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(AllEqual(program_.Read(shared), -3));
  EXPECT_TRUE(AllEqual(program_.Read(x_), -3));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1) << said;
  EXPECT_NE(said.find("through host memory"), std::string::npos) << said;
}

TEST_F(OnGpu, TheOtherCallsAndMixedEndsGoThroughTheHost) {
  const std::unique_ptr<Client> kv = Connect();
  program_.QueueFill(x_, 4);
  EXPECT_TRUE(AllEqual(kv->Broadcast(x_).Wait().value(), 4));
  EXPECT_TRUE(AllEqual(kv->Gather(x_).Wait().value().at(0), 4));

  Floats host(kCount, 1);
  ASSERT_OK(kv->Init("w", host, {.optimizer = Sgd{1}}));
  ASSERT_OK(kv->PushPull("w", x_, host));
  EXPECT_TRUE(AllEqual(host, -3));
  ASSERT_OK(kv->PushPull("w", host, x_));
  EXPECT_TRUE(AllEqual(program_.Read(x_), 0));

  const Tensor zeros = kv->Empty({3}, DType::kInt64, 0).value();
  ASSERT_OK(kv->InitTable("t", kCount / 3));
  program_.QueueFill(x_, 2);
  kv->PushRows("t", zeros, x_);
  ASSERT_OK(kv->PullRows("t", zeros, x_));
  EXPECT_TRUE(AllEqual(program_.Read(x_), 6));
}

TEST_F(OnGpu, AnElasticWorkerKeepsNothingOfADeadDaemon) {
  Cluster cluster({.daemons = 2, .flags = {"--liveness-timeout", "300"}, .program = kOnDoubles});
  const auto join = [&](int host) {
    auto kv = Client::Connect({.address = cluster.UnixAddress(host), .job = "job", .elastic = true})
                  .value();
    EXPECT_OK(
        kv->Init({"w", "v"}, {Floats(kCount, 10), Floats(kCount, 20)}, {.optimizer = Sgd{1}}));
    return kv;
  };
  const std::unique_ptr<Client> bystander = join(0);
  const std::unique_ptr<Client> kv = join(1);
  const Tensor empty = kv->Empty({kCount}, DType::kFloat32, 0).value();
  const TensorView sum = empty.On(program_.stream());
  const auto steps = kv->Steps("train", {.size = 10, .global_batch = 2}).value();
  Step step = steps->Next().value().value();
  program_.QueueFill(sum, 1);
  ASSERT_OK(kv->AllReduce("sum", sum));
  ASSERT_OK(kv->Pull("v", x_));

  program_.QueueFill(x_, 0);
  cluster.daemon(1).Signal(SIGSTOP);
  const Future<> pulled = kv->Pull("v", x_);
  cluster.Start(1);
  ASSERT_OK(pulled);
  EXPECT_TRUE(AllEqual(program_.Read(x_), 20));
  ASSERT_OK(kv->AllReduce("sum", sum));
  EXPECT_TRUE(AllEqual(program_.Read(sum), 0));
  EXPECT_FALSE(step.Commit().value());

  step = steps->Next().value().value();
  const int64_t host_traffic = HostTraffic();
  program_.QueueFill(sum, 3);
  ASSERT_OK(kv->Push("w", sum));
  EXPECT_TRUE(step.Commit().value());
  ASSERT_OK(kv->Pull("w", x_));
  EXPECT_EQ(HostTraffic(), host_traffic);
  EXPECT_TRUE(AllEqual(program_.Read(x_), 7));
  EXPECT_OK(kv->Close());
  EXPECT_EQ(doubles::Count().open_handles, 0) << "not even for the Empty tensor";
}

TEST_F(OnGpu, ABadCallFailsAlone) {
  const std::unique_ptr<Client> kv = Connect();
  Floats host(kCount, 1);
  ASSERT_OK(kv->Init({"a", "b"}, {host, host}));
  program_.QueueFill(x_, 2);
  EXPECT_FAILS(kv->Push({"a", "b"}, {x_, TensorView(host).On(nullptr)}), kInvalidArgument, "\"b\"",
               "not in a GPU's memory");
  EXPECT_FAILS(kv->Push("a", x_, {.weight = -1}), kInvalidArgument, "weight");
  EXPECT_FAILS(kv->Pull("c", x_), kNotFound, "\"c\"");
  EXPECT_FAILS(kv->Empty({1}, DType::kFloat32, 99), kFailedPrecondition, "GPU 99");
  EXPECT_FAILS(kv->Empty({int64_t{1} << 40}, DType::kFloat32, 0), kResourceExhausted, "empty");
  ASSERT_OK(kv->AllReduce("none", kv->Empty({0}, DType::kFloat32, 0).value()));
  ASSERT_OK(kv->Pull("a", x_));
  EXPECT_TRUE(AllEqual(program_.Read(x_), 1));
}

}  // namespace
}  // namespace gradkv
