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
    const v1::peer::Frame frame = outbox.Take();
    std::string& names = frames.emplace_back();
    for (const v1::peer::Message& message : frame.messages()) names += message.header().name();
  }
  EXPECT_THAT(frames, ::testing::ElementsAre("c", "ad", "b"));
}

}  // namespace
}  // namespace gradkv
