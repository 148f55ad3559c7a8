#include "server/io/event_loop.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"

namespace gradkv {
namespace {

using ::testing::ElementsAre;

TEST(EventLoop, AnEventThatIsRunFromAnotherWaitsItsTurn) {
  ThreadPool pool(1);
  EventLoop loop(pool);
  std::vector<int> order;
  loop.Run([&] {
    loop.Run([&] { order.push_back(2); });
    order.push_back(1);
  });
  EXPECT_THAT(order, ElementsAre(1, 2));
}

TEST(EventLoop, EventsNeverOverlapAndStopWaitsForOffloadedWork) {
  ThreadPool pool(3);
  EventLoop loop(pool);
  int count = 0;
  for (int i = 0; i < 3000; ++i) {
    loop.Offload(
        1 << 20, [] {},
        [&count] {
          const int before = count;
          std::this_thread::yield();
          count = before + 1;
        });
  }
  loop.Stop();
  EXPECT_EQ(count, 3000);
}

TEST(EventLoop, ASoonerTimerOvertakesAndStopDropsTheRest) {
  ThreadPool pool(1);
  EventLoop loop(pool);
  bool late = false;
  absl::Notification soon;
  loop.After(absl::Hours(1), [&late] { late = true; });
  loop.After(absl::Milliseconds(1), [&soon] { soon.Notify(); });
  soon.WaitForNotification();
  loop.Stop();
  EXPECT_FALSE(late);
}

}  // namespace
}  // namespace gradkv
