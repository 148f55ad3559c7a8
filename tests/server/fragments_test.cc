#include "server/exchange/fragments.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <string>
#include <vector>

#include "server/io/stream.h"

namespace gradkv {
namespace {

v1::peer::Message ListWithANameOf(size_t bytes, char letter = 'k') {
  v1::peer::Message message;
  message.mutable_pushed()->add_keys(std::string(bytes, letter));
  return message;
}

v1::peer::Frame FrameOf(const std::vector<v1::peer::Message>& messages) {
  v1::peer::Frame frame;
  frame.mutable_messages()->Add(messages.begin(), messages.end());
  return frame;
}

// A daemon of an earlier release knows no fragments, and must get all that it could before.
TEST(Fragments, AreOnlyForWhatADaemonWouldRefuse) {
  for (size_t bytes = kMaxMessageBytes - 20; bytes < kMaxMessageBytes - 10; ++bytes) {
    const v1::peer::Message message = ListWithANameOf(bytes);
    EXPECT_EQ(NeedsFragments(message), FrameOf({message}).ByteSizeLong() > kMaxMessageBytes);
  }
  EXPECT_FALSE(NeedsFragments(ListWithANameOf(kMaxMessageBytes - 20)));
  EXPECT_TRUE(NeedsFragments(ListWithANameOf(kMaxMessageBytes - 11)));
}

TEST(Fragments, ComeTogetherAroundMessagesThatOvertakeThem) {
  Reassembly link;
  for (const char letter : {'a', 'b'}) {
    const v1::peer::Message large = ListWithANameOf(kMaxMessageBytes, letter);
    const v1::peer::Message small = ListWithANameOf(1);
    const std::vector<v1::peer::Message> fragments = Fragments(large);
    ASSERT_GT(fragments.size(), 2);
    for (const v1::peer::Message& fragment : fragments) {
      v1::peer::Frame frame = FrameOf({fragment, small});
      ASSERT_TRUE(link.Apply(frame).ok());
      const v1::peer::Frame expected =
          &fragment == &fragments.back() ? FrameOf({large, small}) : FrameOf({small});
      EXPECT_TRUE(frame.SerializeAsString() == expected.SerializeAsString());
    }
  }
}

TEST(Fragments, AreRefusedIfOneIsMissing) {
  std::vector<v1::peer::Message> fragments = Fragments(ListWithANameOf(kMaxMessageBytes));
  fragments.erase(fragments.begin() + 1);
  v1::peer::Frame frame = FrameOf(fragments);
  EXPECT_TRUE(absl::IsInvalidArgument(Reassembly().Apply(frame)));
}

}  // namespace
}  // namespace gradkv
