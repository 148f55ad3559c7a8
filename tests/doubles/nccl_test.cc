#include <gtest/gtest.h>
#include <nccl.h>

#include <array>
#include <cstdlib>

#include "tests/doubles/calls.h"

namespace gradkv::doubles {
namespace {

// Rank r is on GPU r, and holds r + 1.
class Nccl : public testing::Test {
 protected:
  struct Rank {
    ncclComm_t comm;
    cudaStream_t stream;
    float* x;
  };

  Nccl() {
    std::array<ncclComm_t, 3> comms{};
    Ok(ncclCommInitAll(comms.data(), 3, nullptr));
    for (int r = 0; r < 3; ++r) {
      ranks_[r] = {comms[r], NewStream(r), DeviceFloats(r)};
      Store(r + 1, ranks_[r].x, ranks_[r].stream);
    }
  }

  ~Nccl() override { unsetenv("GRADKV_DOUBLE_FAIL"); }

  template <typename Call>
  ncclResult_t Grouped(Call call) {
    Ok(ncclGroupStart());
    for (int r = 0; r < 3; ++r) Ok(call(r, ranks_[r]));
    return ncclGroupEnd();
  }

  static ncclResult_t Sum(int /*r*/, const Rank& rank) {
    return ncclAllReduce(rank.x, rank.x, 1, ncclFloat32, ncclSum, rank.comm, rank.stream);
  }

  std::array<float, 3> Values() {
    std::array<float, 3> values{};
    for (int r = 0; r < 3; ++r) {
      Ok(cudaSetDevice(r));
      values[r] = Load(ranks_[r].x, ranks_[r].stream);
    }
    return values;
  }

  std::array<Rank, 3> ranks_{};
};

TEST_F(Nccl, Computes) {
  Ok(Grouped([](int r, const Rank& rank) {
    ncclRedOp_t op = ncclSum;
    float factor = 10.0F * r;
    Ok(ncclRedOpCreatePreMulSum(&op, &factor, ncclFloat32, ncclScalarHostImmediate, rank.comm));
    return ncclReduce(rank.x, rank.x, 1, ncclFloat32, op, 1, rank.comm, rank.stream);
  }));
  EXPECT_EQ(Values(), (std::array<float, 3>{1, 80, 3}));
  Ok(Grouped(Sum));
  EXPECT_EQ(Values(), (std::array<float, 3>{84, 84, 84}));
  Store(5, ranks_[2].x, ranks_[2].stream);
  Ok(Grouped([](int /*r*/, const Rank& rank) {
    return ncclBroadcast(rank.x, rank.x, 1, ncclFloat32, 2, rank.comm, rank.stream);
  }));
  EXPECT_EQ(Values(), (std::array<float, 3>{5, 5, 5}));
}

TEST_F(Nccl, RanksCallTogetherAndAlike) {
  EXPECT_DEATH(Sum(0, ranks_[0]), "all their calls in one group");
  EXPECT_DEATH(ncclGroupEnd(), "started before it is ended");
  const auto unequal = [](int r, const Rank& rank) {
    return ncclAllReduce(rank.x, rank.x, r + 1, ncclFloat32, ncclSum, rank.comm, rank.stream);
  };
  EXPECT_DEATH(Grouped(unequal), "the same collective calls");
}

TEST_F(Nccl, EachRankHasADeviceOfItsOwn) {
  std::array<ncclComm_t, 2> comms{};
  EXPECT_DEATH(ncclCommInitAll(comms.data(), 2, std::array{1, 1}.data()), "cannot share a device");
  ranks_[1].stream = ranks_[0].stream;
  EXPECT_DEATH(Grouped(Sum), "belong to the current device");
}

TEST_F(Nccl, AnAsynchronousErrorHoldsStreamsUntilTheAbort) {
  setenv("GRADKV_DOUBLE_FAIL", "nccl-async", 1);
  Ok(Grouped(Sum));
  EXPECT_DEATH(ncclCommDestroy(ranks_[0].comm), "must be aborted");
  for (const Rank& rank : ranks_) {
    ncclResult_t error = ncclSuccess;
    Ok(ncclCommGetAsyncError(rank.comm, &error));
    EXPECT_EQ(error, ncclSystemError);
    EXPECT_EQ(cudaStreamQuery(rank.stream), cudaErrorNotReady);
    Ok(ncclCommAbort(rank.comm));
  }
  EXPECT_EQ(Values(), (std::array<float, 3>{1, 2, 3}));
  EXPECT_DEATH(Grouped(Sum), "after it is destroyed or aborted");
}

TEST_F(Nccl, CanBeMadeToFail) {
  setenv("GRADKV_DOUBLE_FAIL", "nccl-init,nccl-call", 1);
  ncclComm_t comm = nullptr;
  EXPECT_EQ(ncclCommInitAll(&comm, 1, nullptr), ncclSystemError);
  EXPECT_EQ(Grouped(Sum), ncclSystemError);
}

}  // namespace
}  // namespace gradkv::doubles
