#include "server/local/gpu_path.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "device/cuda_device.h"
#include "server/local/ends.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

Devices MakeCudaDevices(const std::vector<int>& cards) {
  Devices devices;
  for (const int card : cards) devices.push_back(MakeCudaDevice(card));
  return devices;
}

// One job's trees, for passes whose GPUs are places.
class Trees final : public LocalReducer {
 public:
  Trees(TreeExecutor& executor, PlanCache& plans, const std::vector<int>& homes)
      : executor_(executor), plans_(plans), homes_(homes) {}

  // With no routes over PCIe, the GPU of a worker that takes no part may be what joins the others.
  void Run(LocalPass pass, Done done) override {
    const std::shared_ptr<PendingPlan> plan = plans_.For(GpusOf(pass));
    plan->Use([this, plan = plan, pass = std::move(pass),
               done = std::move(done)](const absl::StatusOr<TreePlan>& made) mutable {
      if (!made.ok()) {
        std::set<int> gpus = GpusOf(pass);
        gpus.insert(homes_.begin(), homes_.end());
        plan = plans_.For(gpus);
      }
      executor_.Run(std::move(pass), plan, std::move(done));
    });
  }

 private:
  TreeExecutor& executor_;
  PlanCache& plans_;
  const std::vector<int>& homes_;
};

}  // namespace

class GpuPath::Reducer final : public LocalReducer {
 public:
  Reducer(GpuPath& path, std::vector<int> homes)
      : path_(path), homes_(std::move(homes)), trees_(path.trees_, path.plans_, homes_) {}

  void Run(LocalPass pass, Done done) override {
    ForEachEnd(pass, [&](auto& end) {
      if (end.gpu)
        end.gpu = path_.layout_.PlaceOn(*end.gpu, homes_.empty() ? 0 : homes_.at(end.worker));
    });
    if (!SuitsNccl(pass)) return trees_.Run(std::move(pass), std::move(done));
    if (path_.contest_) return path_.contest_->Run(std::move(pass), trees_, std::move(done));
    path_.nccl_->Run(std::move(pass), trees_, std::move(done));
  }

 private:
  // Only passes of all the job's workers do, since each set of GPUs costs a communicator.
  bool SuitsNccl(const LocalPass& pass) {
    const size_t workers = std::max(pass.inputs.size(), pass.outputs.size());
    if (path_.nccl_ == nullptr || workers != homes_.size()) return false;
    if (GpusOf(pass).size() == workers) return path_.nccl_->Takes(pass);
    if (!warned_.exchange(true)) {
      path_.options_.warn(
          "trees are used instead of NCCL for a job whose workers do not each have their tensors "
          "on a GPU of their own");
    }
    return false;
  }

  GpuPath& path_;
  const std::vector<int> homes_;
  Trees trees_;
  std::atomic<bool> warned_ = false;
};

GpuPath::GpuPath(GpuLayout layout, const LocalOptions& options, ThreadPool& pool)
    : layout_(std::move(layout)),
      options_(options),
      trees_(MakeCudaDevices(layout_.cards), layout_.machine.routes, pool),
      plans_(layout_.machine) {
  if (options.local_reduce == LocalReduce::kTree) return;
  if (const absl::Status status = OpenNccl(); !status.ok()) {
    options.warn(absl::StrCat("trees are used instead of NCCL: ", status.message()));
  }
}

absl::Status GpuPath::OpenNccl() {
  if (layout_.shares_cards()) {
    return absl::FailedPreconditionError("--devices puts several logical GPUs on one card");
  }
  GRADKV_ASSIGN_OR_RETURN(auto library, NcclLibrary::Open(options_.nccl_library));
  nccl_ =
      std::make_unique<NcclExecutor>(std::move(library), trees_.devices(), layout_.cards, options_);
  if (options_.local_reduce == LocalReduce::kAuto) {
    contest_ = std::make_unique<Contest>(*nccl_, trees_.devices(), options_);
  }
  return absl::OkStatus();
}

absl::Status GpuPath::Reserve(int card) {
  for (int place = 0; place < layout_.machine.size(); ++place) {
    if (layout_.cards[place] == card) GRADKV_RETURN_IF_ERROR(trees_.Reserve(place));
  }
  return absl::OkStatus();
}

std::string GpuPath::Describe() const {
  std::string way = "trees";
  if (nccl_ && nccl_->usable()) {
    way = absl::StrCat(contest_ ? "the faster of trees and " : "", "NCCL ", nccl_->version());
  }
  const size_t cards = std::set(layout_.cards.begin(), layout_.cards.end()).size();
  return absl::StrCat(
      way, " on ", layout_.cards.size(), " CUDA devices",
      layout_.shares_cards() ? absl::StrCat(" that share ", cards, " of the GPUs") : "");
}

std::unique_ptr<LocalReducer> GpuPath::ForWorkers(const std::vector<int>& local_ranks) {
  return std::make_unique<Reducer>(*this, layout_.Homes(local_ranks));
}

}  // namespace gradkv
