// The calls of libnccl.so.2, for one thread that drives all ranks of a communicator.

#include <cuda.h>
#include <nccl.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "tests/doubles/collective.h"
#include "tests/doubles/machine.h"

using namespace gradkv::doubles;  // NOLINT(google-build-using-namespace): NCCL's names are global.

namespace {

// The ranks of one ncclCommInitAll. The mutex guards their members too.
struct Clique {
  int size = 0;
  std::mutex mutex;
  std::condition_variable changed;
  bool failed = false;  // Its kernels then hang until they are aborted.
};

struct Premultiplier {
  ncclDataType_t type;
  double factor;
};

}  // namespace

// Never freed, so that a stale handle is noticed.
struct ncclComm {
  Clique* clique;
  int rank;
  CUcontext context;
  std::map<int, Premultiplier> operators;
  int next_operator = ncclNumOps;
  uint64_t queued = 0;
  uint64_t done = 0;
  bool ended = false;
};

namespace {

struct Call {
  Collective collective;
  Share buffers;  // With device addresses.
  ncclComm* comm;
  cudaStream_t stream;
};

// One collective, as the ranks' kernels arrive at it.
struct Meeting {
  std::vector<Share> shares;
  int arrived = 0;
  bool complete = false;
};

thread_local int group_depth = 0;
thread_local std::vector<Call> grouped;

std::unique_lock<std::mutex> Lock(ncclComm* comm) {
  RequireCallable();
  Require(comm != nullptr, "a communicator must not be null");
  std::unique_lock lock(comm->clique->mutex);
  Require(!comm->ended, "a communicator must not be used after it is destroyed or aborted");
  return lock;
}

void RunKernel(const Call& call, uint64_t number, Meeting& meeting) {
  ncclComm& comm = *call.comm;
  Clique& clique = *comm.clique;
  const Collective& collective = call.collective;
  std::unique_lock lock(clique.mutex);
  clique.changed.wait(lock, [&] { return comm.done == number || comm.ended; });
  if (!comm.ended) {
    Share& share = meeting.shares[comm.rank];
    share.factor = call.buffers.factor;
    if (collective.Sends(comm.rank)) share.input = Reach(call.buffers.input, collective.bytes());
    if (collective.Receives(comm.rank)) {
      share.output = Reach(call.buffers.output, collective.bytes());
    }
    if (++meeting.arrived == clique.size && !clique.failed) {
      Compute(collective, meeting.shares);
      meeting.complete = true;
      clique.changed.notify_all();
    }
    clique.changed.wait(lock, [&] { return meeting.complete || comm.ended; });
  }
  ++comm.done;
  clique.changed.notify_all();
}

// `calls` has one for each rank.
ncclResult_t Queue(const std::vector<Call>& calls) {
  const auto meeting = std::make_shared<Meeting>(Meeting{std::vector<Share>(calls.size())});
  Add(&Counters::collectives, 1);
  ncclResult_t result = ncclSuccess;
  for (const Call& call : calls) {
    Require(call.collective == calls.front().collective,
            "all ranks must make the same collective calls in the same order");
    uint64_t number = 0;
    {
      const auto lock = Lock(call.comm);
      call.comm->clique->failed |= Fails("nccl-async");
      number = call.comm->queued++;
    }
    cuCtxPushCurrent(call.comm->context);
    if (Launch(call.stream, [=] { RunKernel(call, number, *meeting); }) != CUDA_SUCCESS) {
      result = ncclUnhandledCudaError;
    }
    cuCtxPopCurrent(nullptr);
  }
  return result;
}

ncclResult_t QueueGroup() {
  std::map<Clique*, std::map<int, std::vector<Call>>> by_rank;
  for (const Call& call : std::exchange(grouped, {})) {
    by_rank[call.comm->clique][call.comm->rank].push_back(call);
  }
  if (Fails("nccl-call")) return ncclSystemError;
  for (const auto& [clique, ranks] : by_rank) {
    const size_t count = ranks.begin()->second.size();
    Require(std::ssize(ranks) == clique->size &&
                std::ranges::all_of(ranks, [&](auto& rank) { return rank.second.size() == count; }),
            "a thread that drives several ranks must make all their calls in one group");
    for (size_t i = 0; i < count; ++i) {
      std::vector<Call> calls;
      for (const auto& [rank, its_calls] : ranks) calls.push_back(its_calls[i]);
      if (const ncclResult_t result = Queue(calls); result != ncclSuccess) return result;
    }
  }
  return ncclSuccess;
}

ncclResult_t Submit(Call call, ncclRedOp_t op) {
  {
    const auto lock = Lock(call.comm);
    if (op != ncclSum) {
      const auto found = call.comm->operators.find(op);
      Require(found != call.comm->operators.end() && found->second.type == call.collective.type,
              "an operator must be ncclSum, or one of this communicator and type");
      call.collective.premultiplied = true;
      call.buffers.factor = Fails("nccl-weights") ? 1 : found->second.factor;
    }
  }
  Require(call.collective.root >= 0 && call.collective.root < call.comm->clique->size,
          "a root must be one of the ranks");
  if (call.collective.count == 0) return ncclSuccess;
  grouped.push_back(call);
  return group_depth == 0 ? QueueGroup() : ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclSuccess ? "no error" : "simulated NCCL error";
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int count, const int* devices) {
  if (Fails("nccl-init") || cuInit(0) != CUDA_SUCCESS) return ncclSystemError;
  auto* const clique = new Clique{.size = count};
  std::set<int> seen;
  for (int rank = 0; rank < count; ++rank) {
    const int device = devices == nullptr ? rank : devices[rank];
    Require(seen.insert(device).second, "two ranks of a communicator cannot share a device");
    CUcontext context = nullptr;
    if (cuDevicePrimaryCtxRetain(&context, device) != CUDA_SUCCESS) return ncclInvalidArgument;
    comms[rank] = new ncclComm{clique, rank, context};
  }
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  const auto lock = Lock(comm);
  *error = comm->clique->failed ? ncclSystemError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  auto lock = Lock(comm);
  Require(!comm->clique->failed, "a communicator with an asynchronous error must be aborted");
  comm->clique->changed.wait(lock, [&] { return comm->done == comm->queued; });
  comm->ended = true;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const auto lock = Lock(comm);
  Add(&Counters::aborts, 1);
  comm->ended = true;
  comm->clique->failed = true;
  comm->clique->changed.notify_all();
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  RequireCallable();
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  Require(group_depth > 0, "a group must be started before it is ended");
  return --group_depth == 0 ? QueueGroup() : ncclSuccess;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  const auto lock = Lock(comm);
  Require(residence == ncclScalarHostImmediate, "a scalar in device memory is not simulated");
  *op = static_cast<ncclRedOp_t>(comm->next_operator++);
  comm->operators[*op] = {type, ReadScalar(type, scalar)};
  return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  const auto lock = Lock(comm);
  Require(comm->operators.erase(op) == 1,
          "an operator must be destroyed once, by its communicator");
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Submit({{Collective::Kind::kAllReduce, count, type}, {input, output}, comm, stream}, op);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return Submit({{Collective::Kind::kReduce, count, type, root}, {input, output}, comm, stream},
                op);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return Submit({{Collective::Kind::kBroadcast, count, type, root}, {input, output}, comm, stream},
                ncclSum);
}
