#include "server/local/local_back_end.h"

#include <atomic>
#include <optional>
#include <utility>

#include "absl/base/call_once.h"
#include "absl/strings/str_cat.h"
#include "server/local/cpu_reducer.h"
#include "server/local/ends.h"
#include "server/local/gpu_layout.h"
#include "server/local/gpu_path.h"
#include "server/local/host_trees.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// A GPU that is full may have room later, and the other causes last.
absl::Status CannotShare(const absl::Status& why) {
  const absl::StatusCode code =
      absl::IsResourceExhausted(why) ? why.code() : absl::StatusCode::kFailedPrecondition;
  return {code, absl::StrCat("the daemon cannot share device memory: ", why.message())};
}

class BackEnd final : public LocalBackEnd {
 public:
  BackEnd(LocalOptions options, ThreadPool& pool) : options_(std::move(options)), pool_(pool) {}

  absl::Status Open() {
    if (!looks_at_once() || Gpus().ok()) return absl::OkStatus();
    if (!options_.devices.empty()) return WithContext("--devices", Gpus().status());
    if (options_.local_reduce != LocalReduce::kTree) {
      options_.warn(absl::StrCat("NCCL is not used: ", Gpus().status().message()));
    }
    if (options_.topology) host_trees_.emplace(*options_.topology, pool_);
    return absl::OkStatus();
  }

  std::string Describe() const override {
    if (host_trees_) {
      return absl::StrCat("trees on ", options_.topology->size(), " host devices, since ",
                          gpus_.status().message());
    }
    const std::string cpu = "one SIMD pass on the CPU";
    if (!looked_for_gpus_) return cpu + ", since no worker has asked for device memory";
    if (!gpus_.ok()) return absl::StrCat(cpu, ", since ", gpus_.status().message());
    return absl::StrCat((*gpus_)->Describe(), ", and for host memory ", cpu);
  }

  absl::StatusOr<std::unique_ptr<LocalReducer>> ForWorkers(
      const std::vector<int>& local_ranks) override {
    for (const int rank : local_ranks) {
      if (rank < 0)
        return absl::InvalidArgumentError(absl::StrCat("local rank ", rank, " is negative"));
    }
    if (host_trees_) return host_trees_->ForWorkers(local_ranks);
    return std::make_unique<Reducer>(*this, local_ranks);
  }

  void ExportMemory(std::string uuid, size_t bytes, Then<ExportedBuffer> then) override {
    Export(
        std::move(uuid), std::move(then), [this, bytes](int gpu) -> absl::StatusOr<ExportedBuffer> {
          GRADKV_RETURN_IF_ERROR((*Gpus())->Reserve(gpu));
          GRADKV_ASSIGN_OR_RETURN(ExportedMemory exported, ExportedMemory::Create(gpu, bytes));
          const DeviceMemory memory = FreedAside(std::move(exported.memory));
          return ExportedBuffer{{{memory, memory.get()}, bytes, gpu}, std::move(exported.handle)};
        });
  }

  void ExportEvent(std::string uuid, Then<std::shared_ptr<const ExportedEvent>> then) override {
    Export(std::move(uuid), std::move(then),
           [this](int gpu) -> absl::StatusOr<std::shared_ptr<const ExportedEvent>> {
             GRADKV_ASSIGN_OR_RETURN(std::shared_ptr<const ExportedEvent> event,
                                     ExportedEvent::Create(gpu));
             return FreedAside(std::move(event));
           });
  }

 private:
  // Sends each pass to the CPU or to the GPUs, by where its memory is.
  class Reducer final : public LocalReducer {
   public:
    Reducer(BackEnd& back_end, std::vector<int> local_ranks)
        : back_end_(back_end), local_ranks_(std::move(local_ranks)), cpu_(back_end.pool_) {}

    void Run(LocalPass pass, Done done) override {
      if (GpusOf(pass).empty()) return cpu_.Run(std::move(pass), std::move(done));
      absl::call_once(once_, [&] { gpus_ = back_end_.Gpus().value()->ForWorkers(local_ranks_); });
      gpus_->Run(std::move(pass), std::move(done));
    }

   private:
    BackEnd& back_end_;
    const std::vector<int> local_ranks_;
    CpuReducer cpu_;
    absl::once_flag once_;
    std::unique_ptr<LocalReducer> gpus_;
  };

  // Whoever sets a flag about GPUs should hear at the start what became of it.
  bool looks_at_once() const {
    return options_.topology || options_.local_reduce != LocalReduce::kTree;
  }

  // The first call can take seconds.
  const absl::StatusOr<std::unique_ptr<GpuPath>>& Gpus() {
    absl::call_once(once_, [&] {
      absl::StatusOr<GpuLayout> layout = GpuLayout::Find(options_);
      gpus_ = layout.ok()
                  ? decltype(gpus_)(std::make_unique<GpuPath>(*std::move(layout), options_, pool_))
                  : layout.status();
      looked_for_gpus_ = true;
      if (gpus_.ok() && !looks_at_once()) options_.note(Describe());
    });
    return gpus_;
  }

  template <typename T, typename Make>
  void Export(std::string uuid, Then<T> then, Make make) {
    aside_.Submit([this, uuid = std::move(uuid), then = std::move(then), make]() mutable {
      const absl::StatusOr<int> gpu =
          Gpus().ok() ? (*Gpus())->layout().NumberOf(uuid) : Gpus().status();
      absl::StatusOr<T> made = gpu.ok() ? make(*gpu) : gpu.status();
      if (!made.ok()) made = CannotShare(made.status());
      std::move(then)(std::move(made));
    });
  }

  template <typename T>
  std::shared_ptr<T> FreedAside(std::shared_ptr<T> owner) {
    T* const object = owner.get();
    return {object, [this, owner = std::move(owner)](T*) mutable {
              aside_.Submit([last = std::move(owner)] {});
            }};
  }

  const LocalOptions options_;
  ThreadPool& pool_;
  std::optional<HostTrees> host_trees_;

  absl::once_flag once_;
  absl::StatusOr<std::unique_ptr<GpuPath>> gpus_;
  std::atomic<bool> looked_for_gpus_ = false;

  // For what makes a context or waits for a GPU, which would hold up the pool.
  ThreadPool aside_{1};
};

}  // namespace

absl::StatusOr<std::unique_ptr<LocalBackEnd>> LocalBackEnd::Create(LocalOptions options,
                                                                   ThreadPool& pool) {
  auto back_end = std::make_unique<BackEnd>(std::move(options), pool);
  GRADKV_RETURN_IF_ERROR(back_end->Open());
  return back_end;
}

}  // namespace gradkv
