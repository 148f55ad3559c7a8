#include "server/io/outbox.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

namespace gradkv {
namespace {

TEST(Outbox, GivesHigherPrioritiesFirstAndFoldsOnlyEqualOnes) {
  Outbox<v1::peer::Frame> outbox;
  for (const auto& [name, priority] : {std::pair("a", 0), {"b", -1}, {"c", 5}, {"d", 0}}) {
    v1::peer::Frame frame;
    frame.add_messages()->set_priority(priority);
    frame.mutable_messages(0)->mutable_header()->set_name(name);
    outbox.Add(std::move(frame));
  }
  std::vector<std::string> frames;
  while (!outbox.empty()) {
    const v1::peer::Frame frame = outbox.Take(absl::UnixEpoch());
    std::string& names = frames.emplace_back();
    for (const v1::peer::Message& message : frame.messages()) names += message.header().name();
  }
  EXPECT_THAT(frames, ::testing::ElementsAre("c", "ad", "b"));
}

// The chunks of 64 KiB in a frame, once a stream that always has a backlog has settled.
int ChunksPerFrame(double bytes_per_second) {
  v1::peer::Frame chunk;
  chunk.add_messages()->set_data(std::string(64 << 10, 'x'));
  Outbox<v1::peer::Frame> outbox;
  absl::Time now = absl::UnixEpoch();
  int chunks = 100;
  for (int turn = 0; turn < 200; ++turn) {
    for (int i = 0; i < chunks; ++i) outbox.Add(chunk);
    chunks = outbox.Take(now).messages_size();
    now += absl::Seconds(chunks * (64 << 10) / bytes_per_second);
  }
  return chunks;
}

TEST(Outbox, IsFullOfSmallRepliesSoonerThanOfLargeOnes) {
  const auto count_until_full = [](size_t data_bytes) {
    Outbox<v1::Reply> outbox(size_t{1} << 30);
    v1::Reply reply;
    reply.set_data(absl::Cord(std::string(data_bytes, 'x')));
    int count = 0;
    for (; !outbox.full(); ++count) outbox.Add(reply);
    EXPECT_EQ(outbox.Take({}).data().size(), data_bytes);
    EXPECT_FALSE(outbox.full());
    return count;
  };
  EXPECT_NEAR(count_until_full(64 << 10), 1024, 8);
  EXPECT_EQ(count_until_full(1 << 20), 256);
}

TEST(Outbox, JoinsLargeChunksOnlyOnAFastStream) {
  EXPECT_EQ(ChunksPerFrame(2e7), 1);
  EXPECT_EQ(ChunksPerFrame(2e9), 31);
}

}  // namespace
}  // namespace gradkv
