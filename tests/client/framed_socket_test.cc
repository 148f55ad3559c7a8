#include "proto/framed_socket.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "gradkv/v1/gradkv.pb.h"

namespace gradkv {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class FramedSocketTest : public ::testing::Test {
 protected:
  static constexpr size_t kMostBytes = size_t{3} << 20;

  FramedSocketTest() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    writer_ = std::make_unique<FramedSocket>(ends[0], kMostBytes);
    reader_ = std::make_unique<FramedSocket>(ends[1], kMostBytes);
  }

  void Queue(const std::string& data) {
    v1::Reply reply;
    reply.set_data(data);
    writer_->Queue(reply);
  }

  absl::Status Read() {
    return reader_->Read([this](std::string_view bytes) {
      v1::Reply reply;
      if (!reply.ParseFromString(bytes)) return false;
      received_.emplace_back(reply.data());
      return true;
    });
  }

  std::unique_ptr<FramedSocket> writer_;
  std::unique_ptr<FramedSocket> reader_;
  std::vector<std::string> received_;
};

TEST_F(FramedSocketTest, CarriesMoreThanTheSocketHolds) {
  std::vector<std::string> sent;
  for (const size_t size : {0, 1, 65528, 65529, 65530, 2000000, 0, 70000}) {
    Queue(sent.emplace_back(size, static_cast<char>('a' + sent.size())));
  }
  writer_->Write();
  EXPECT_GT(writer_->queued_bytes(), 0);
  for (int turn = 0; turn < 1000; ++turn) {
    ASSERT_TRUE(Read().ok());
    writer_->Write();
  }
  EXPECT_TRUE(received_ == sent);
}

TEST_F(FramedSocketTest, WhatWasSentOutlastsBothEnds) {
  Queue("last");
  writer_->Write();
  writer_.reset();
  reader_->Shut();
  EXPECT_TRUE(Read().ok());
  EXPECT_TRUE(absl::IsOutOfRange(Read()));
  EXPECT_THAT(received_, ElementsAre("last"));
}

TEST_F(FramedSocketTest, DropsWhatNobodyWillRead) {
  reader_.reset();
  Queue("lost");
  writer_->Write();
  EXPECT_EQ(writer_->queued_bytes(), 0);
}

TEST_F(FramedSocketTest, RefusesALargeMessageBeforeItHasCome) {
  Queue(std::string(kMostBytes, 'x'));
  writer_->Write();
  EXPECT_THAT(Read().message(), HasSubstr("the most is 3145728"));
}

}  // namespace
}  // namespace gradkv
