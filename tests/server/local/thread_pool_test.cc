#include "server/local/thread_pool.h"

#include <atomic>
#include <latch>
#include <vector>

#include "absl/synchronization/notification.h"
#include "gtest/gtest.h"

namespace gradkv {
namespace {

TEST(ThreadPoolTest, RunsEverythingInOrderBeforeItIsDestroyed) {
  std::vector<int> order;
  absl::Notification queued;
  {
    ThreadPool pool(1);
    pool.Submit([&] {
      queued.WaitForNotification();
      pool.Submit([&] { order.push_back(3); });
    });
    for (int i = 0; i < 3; ++i) pool.Submit([&order, i] { order.push_back(i); });
    queued.Notify();
  }
  EXPECT_EQ(order, (std::vector{0, 1, 2, 3}));
}

TEST(ThreadPoolTest, RunsATaskOnEveryThreadAtOnce) {
  std::latch together(4);
  std::atomic<int> finished = 0;
  {
    ThreadPool pool(3);
    for (int i = 0; i < 3; ++i) {
      pool.Submit([&] {
        together.arrive_and_wait();
        ++finished;
      });
    }
    together.arrive_and_wait();
  }
  EXPECT_EQ(finished, 3);
}

}  // namespace
}  // namespace gradkv
