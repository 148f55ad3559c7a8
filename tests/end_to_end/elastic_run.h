#ifndef GRADKV_TESTS_END_TO_END_ELASTIC_RUN_H_
#define GRADKV_TESTS_END_TO_END_ELASTIC_RUN_H_

#include <gmock/gmock.h>

#include <algorithm>
#include <future>
#include <memory>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/training.h"

namespace gradkv {

// Stops a worker inside one step, the first time that it comes there.
class Gate {
 public:
  explicit Gate(int64_t step) : step_(step) {}

  std::function<void(const Step&)> Hook() {
    return [this](const Step& step) {
      if (step.number != step_ || reached_.HasBeenNotified()) return;
      reached_.Notify();
      EXPECT_TRUE(opened_.WaitForNotificationWithTimeout(kPatience));
    };
  }

  bool Reached() const { return reached_.WaitForNotificationWithTimeout(kPatience); }
  void Open() { opened_.Notify(); }

 private:
  static constexpr absl::Duration kPatience = absl::Minutes(1);

  const int64_t step_;
  absl::Notification reached_;
  absl::Notification opened_;
};

// One elastic job on a cluster of its own. Its workers stay connected until it goes, so that the
// job is still there for one that comes back late.
class ElasticRun {
 public:
  explicit ElasticRun(ClusterOptions cluster, ConnectOptions options = {})
      : cluster_(Patient(std::move(cluster))), options_(std::move(options)) {}

  Cluster& cluster() { return cluster_; }

  ConnectOptions OptionsFor(int host, bool over_tcp = false) const {
    ConnectOptions options = options_;
    options.address =
        over_tcp ? cluster_.Status(host).self().address() : cluster_.UnixAddress(host);
    options.job = "job";
    options.token_file = cluster_.Path("token");
    options.elastic = true;
    return options;
  }

  Client& Connect(int host, bool over_tcp = false) {
    std::unique_ptr<Client> kv = Client::Connect(OptionsFor(host, over_tcp)).value();
    const absl::MutexLock lock(mutex_);
    return *workers_.emplace_back(std::move(kv));
  }

  // Connects and trains on another thread.
  std::future<Trained> Start(int host, const Regimen& regimen = {}, bool over_tcp = false) {
    return std::async(std::launch::async,
                      [=, this] { return Train(Connect(host, over_tcp), regimen); });
  }

  // That it had each sample once in each epoch, in the same step as one process would have.
  void ExpectUndisturbed(const Trained& trained) const {
    const Job alone{.hosts = {0}, .name = "alone"};
    const Trained expected = TrainAlone(*Client::Connect(cluster_.WorkerOptions(alone, 0)).value());
    EXPECT_THAT(trained.counts, testing::Each(1));
    EXPECT_EQ(trained.steps, expected.steps);
    EXPECT_THAT(trained.weights, testing::Pointwise(testing::DoubleNear(1e-9), expected.weights));
  }

 private:
  // On a busy machine, only a test about silence should take a process for frozen.
  static ClusterOptions Patient(ClusterOptions options) {
    if (std::ranges::count(options.flags, "--liveness-timeout") == 0) {
      options.flags.insert(options.flags.end(), {"--liveness-timeout", "300"});
    }
    return options;
  }

  Cluster cluster_;
  const ConnectOptions options_;

  absl::Mutex mutex_;
  std::vector<std::unique_ptr<Client>> workers_ ABSL_GUARDED_BY(mutex_);
};

inline Step NextOf(StepStream& steps) { return steps.Next().value().value(); }

inline constexpr StepsOptions kEndless = {.size = 100, .global_batch = 4};

}  // namespace gradkv

#endif  // GRADKV_TESTS_END_TO_END_ELASTIC_RUN_H_
