#ifndef GRADKV_TESTS_CLI_PARSE_STATUS_H_
#define GRADKV_TESTS_CLI_PARSE_STATUS_H_

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <string_view>

#include "gradkv/v1/gradkv.pb.h"

namespace gradkv::cli {

inline v1::StatusReply ParseStatus(std::string_view text) {
  v1::StatusReply status;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &status));
  return status;
}

}  // namespace gradkv::cli

#endif  // GRADKV_TESTS_CLI_PARSE_STATUS_H_
