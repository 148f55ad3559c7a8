#include "device/nccl_library.h"

#include <dlfcn.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "device/cuda_calls.h"
#include "tensor/kernels.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

struct Calls {
  absl::Status Check(std::string_view what, ncclResult_t result) const {
    if (result == ncclSuccess) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("NCCL cannot ", what, ": ", error_string(result)));
  }

  decltype(ncclGetVersion)* version;
  decltype(ncclGetErrorString)* error_string;
  decltype(ncclCommInitAll)* init_all;
  decltype(ncclCommDestroy)* destroy;
  decltype(ncclCommAbort)* abort;
  decltype(ncclCommGetAsyncError)* async_error;
  decltype(ncclGroupStart)* group_start;
  decltype(ncclGroupEnd)* group_end;
  decltype(ncclAllReduce)* all_reduce;
  decltype(ncclReduce)* reduce;
  decltype(ncclBroadcast)* broadcast;
  decltype(ncclRedOpCreatePreMulSum)* create_scaled_sum;
  decltype(ncclRedOpDestroy)* destroy_operator;
};

ncclDataType_t ToNccl(DType dtype) {
  constexpr std::array<ncclDataType_t, kAllDTypes.size()> kTypes = {
      ncclFloat32, ncclFloat64, ncclFloat16, ncclBfloat16, ncclInt32, ncclInt64};
  return kTypes[static_cast<size_t>(dtype)];
}

class Clique final : public NcclClique {
 public:
  Clique(const Calls& nccl, std::vector<ncclComm_t> ranks)
      : nccl_(nccl), ranks_(std::move(ranks)) {}
  Clique(const Clique&) = delete;
  Clique& operator=(const Clique&) = delete;

  ~Clique() override {
    for (ncclComm_t rank : ranks_) nccl_.destroy(rank);
  }

  absl::Status Queue(std::span<const Collective> collectives,
                     std::span<const std::unique_ptr<Stream>> streams) override {
    const absl::MutexLock lock(AllocationLock());
    GRADKV_RETURN_IF_ERROR(nccl_.Check("start a group", nccl_.group_start()));
    absl::Status status;
    for (const Collective& collective : collectives) {
      for (size_t rank = 0; rank < ranks_.size() && status.ok(); ++rank) {
        status = QueueRank(collective, rank, HandleOf(*streams[rank]));
      }
    }
    status.Update(nccl_.Check("launch", nccl_.group_end()));
    for (const auto& [sum, rank] : std::exchange(scaled_sums_, {}))
      nccl_.destroy_operator(sum, rank);
    return status;
  }

  absl::Status Poll() override {
    for (ncclComm_t rank : ranks_) {
      ncclResult_t error = ncclSuccess;
      GRADKV_RETURN_IF_ERROR(nccl_.Check("report its state", nccl_.async_error(rank, &error)));
      GRADKV_RETURN_IF_ERROR(nccl_.Check("finish", error));
    }
    return absl::OkStatus();
  }

  void Abort() override {
    for (ncclComm_t rank : std::exchange(ranks_, {})) nccl_.abort(rank);
  }

 private:
  absl::Status QueueRank(const Collective& collective, size_t rank, cudaStream_t stream) {
    const auto [input, output, scale] = collective.ranks[rank];
    const ncclDataType_t type = ToNccl(collective.dtype);
    const size_t count = collective.count;
    ncclComm_t comm = ranks_[rank];
    if (collective.kind == Collective::Kind::kBroadcast) {
      return nccl_.Check(
          "broadcast", nccl_.broadcast(input, output, count, type, collective.root, comm, stream));
    }
    ncclRedOp_t sum = ncclSum;
    if (std::ranges::any_of(collective.ranks, [](const auto& each) { return each.scale != 1; })) {
      GRADKV_ASSIGN_OR_RETURN(sum, ScaledSum(collective.dtype, scale, comm));
    }
    return nccl_.Check(
        "reduce",
        collective.kind == Collective::Kind::kAllReduce
            ? nccl_.all_reduce(input, output, count, type, sum, comm, stream)
            : nccl_.reduce(input, output, count, type, sum, collective.root, comm, stream));
  }

  absl::StatusOr<ncclRedOp_t> ScaledSum(DType dtype, double scale, ncclComm_t comm) {
    double scalar = scale;  // Its first bytes, for a narrower dtype.
    if (const auto narrow = static_cast<float>(scale); dtype != DType::kFloat64) {
      ConvertFromFloat(&narrow, 1, dtype, reinterpret_cast<std::byte*>(&scalar));
    }
    ncclRedOp_t sum = ncclSum;
    GRADKV_RETURN_IF_ERROR(nccl_.Check(
        "weight a sum",
        nccl_.create_scaled_sum(&sum, &scalar, ToNccl(dtype), ncclScalarHostImmediate, comm)));
    scaled_sums_.emplace_back(sum, comm);
    return sum;
  }

  const Calls& nccl_;
  std::vector<ncclComm_t> ranks_;
  std::vector<std::pair<ncclRedOp_t, ncclComm_t>> scaled_sums_;  // Of the open group.
};

class Library final : public NcclLibrary {
 public:
  explicit Library(const Calls& nccl) : nccl_(nccl) {}

  std::string version() const override {
    int code = 0;
    nccl_.version(&code);
    return absl::StrCat(code / 10000, ".", code / 100 % 100, ".", code % 100);
  }

  absl::StatusOr<std::unique_ptr<NcclClique>> Join(std::span<const int> gpus) const override {
    std::vector<ncclComm_t> ranks(gpus.size());
    // NCCL touches the thread's current device, which would otherwise be GPU 0.
    GRADKV_RETURN_IF_ERROR(OnGpu(gpus.front(), "be opened", [] { return cudaSuccess; }));
    GRADKV_RETURN_IF_ERROR(nccl_.Check(
        "join the GPUs", nccl_.init_all(ranks.data(), static_cast<int>(gpus.size()), gpus.data())));
    return std::make_unique<Clique>(nccl_, std::move(ranks));
  }

 private:
  const Calls nccl_;
};

}  // namespace

// A float16 product underflows. A bfloat16 one is exact if the scale is a power of two.
bool NcclCanScale(DType dtype, double scale) {
  constexpr uint64_t kFraction = (uint64_t{1} << 52) - 1;
  if (dtype == DType::kBFloat16) return (std::bit_cast<uint64_t>(scale) & kFraction) == 0;
  return dtype != DType::kFloat16 || scale == 1;
}

absl::StatusOr<std::unique_ptr<NcclLibrary>> NcclLibrary::Open(const std::string& file) {
  void* const library = dlopen(file.c_str(), RTLD_NOW);
  if (library == nullptr) {
    return absl::UnavailableError(absl::StrCat("NCCL cannot be opened: ", dlerror()));
  }
  Calls nccl{};
  const char* missing = nullptr;
  const auto find = [&]<typename Call>(Call*& call, const char* name) {
    call = reinterpret_cast<Call*>(dlsym(library, name));
    if (call == nullptr) missing = name;
  };
  find(nccl.version, "ncclGetVersion");
  find(nccl.error_string, "ncclGetErrorString");
  find(nccl.init_all, "ncclCommInitAll");
  find(nccl.destroy, "ncclCommDestroy");
  find(nccl.abort, "ncclCommAbort");
  find(nccl.async_error, "ncclCommGetAsyncError");
  find(nccl.group_start, "ncclGroupStart");
  find(nccl.group_end, "ncclGroupEnd");
  find(nccl.all_reduce, "ncclAllReduce");
  find(nccl.reduce, "ncclReduce");
  find(nccl.broadcast, "ncclBroadcast");
  find(nccl.create_scaled_sum, "ncclRedOpCreatePreMulSum");
  find(nccl.destroy_operator, "ncclRedOpDestroy");
  if (missing == nullptr) return std::make_unique<Library>(nccl);
  return absl::UnavailableError(absl::StrCat("NCCL is too old: ", file, " has no ", missing));
}

}  // namespace gradkv
