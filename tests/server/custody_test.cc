#include "server/store/custody.h"

#include <gtest/gtest.h>

#include <cstdint>

namespace gradkv {
namespace {

TEST(CustodyTest, APartFromAHostThatIsBehindCostsNoRecentRetryId) {
  Custody behind(kShards);
  Custody ahead(kShards);
  for (uint64_t id = 1; id <= 5000; ++id) {
    if (id <= 4997) behind.NoteApplied(id, PartSet().set(7));
    ahead.NoteApplied(id, PartSet().set(3));
  }
  ahead.Replace(7, 2, behind.RetryIdsIn(7));
  EXPECT_EQ(ahead.Applied(5000), PartSet().set(3));
  EXPECT_EQ(ahead.Applied(4997), PartSet().set(3).set(7));
  EXPECT_EQ(ahead.RetryIdsIn(3).size(), 4096);
  EXPECT_EQ(ahead.RetryIdsIn(7).size(), 4093);

  ahead.Replace(7, 0, {});
  EXPECT_EQ(ahead.Applied(4997), PartSet().set(3));
}

}  // namespace
}  // namespace gradkv
