#include "client/socket_owner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

namespace gradkv::client {
namespace {

class SocketFolder : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string folder_ = testing::TempDir() + "/socketsXXXXXX";
};

TEST_F(SocketFolder, MustBePrivateOrMissing) {
  EXPECT_TRUE(CheckSocketFolder(folder_ + "/s").ok());
  EXPECT_TRUE(CheckSocketFolder(folder_ + "/missing/s").ok());

  std::filesystem::create_directory_symlink(folder_, folder_ + "/link");
  EXPECT_TRUE(absl::IsPermissionDenied(CheckSocketFolder(folder_ + "/link/s")));

  std::filesystem::permissions(folder_, std::filesystem::perms::all);
  EXPECT_THAT(CheckSocketFolder(folder_ + "/s").message(),
              testing::HasSubstr("not a private folder"));
}

TEST_F(SocketFolder, MustBeThisUsers) {
  if (chown(folder_.c_str(), geteuid() + 1, -1) != 0) GTEST_SKIP() << "giving it away needs root";
  EXPECT_TRUE(absl::IsPermissionDenied(CheckSocketFolder(folder_ + "/s")));
}

}  // namespace
}  // namespace gradkv::client
