#include "tests/server/local/gpu_rig.h"

#include <algorithm>
#include <deque>
#include <future>
#include <map>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "device/cuda_device.h"
#include "gtest/gtest.h"
#include "server/local/ends.h"
#include "tests/device/finish.h"
#include "tests/server/local/trial.h"

namespace gradkv {

class GpuRig::Mirror final : public LocalReducer {
 public:
  Mirror(GpuRig& rig, std::vector<std::optional<int>> cards) : rig_(rig), cards_(std::move(cards)) {
    std::vector<int> local_ranks(cards_.size());
    std::iota(local_ranks.begin(), local_ranks.end(), 0);
    reducer_ = rig.back_end().ForWorkers(local_ranks).value();
  }

  void Run(LocalPass pass, Done done) override {
    std::map<const std::byte*, std::byte*> copies;
    ForEachEnd(pass, [&](auto& end) {
      end.gpu = cards_[end.worker];
      if (!end.gpu) return;
      std::byte*& copy = copies[end.data];
      if (copy == nullptr) {
        // The byte after the tensor comes along, to show an overrun.
        const size_t skew = rig_.mirrored_.size() % 3 * ElementSize(pass.dtype);
        copy = rig_.Upload(*end.gpu, end.data, pass.bytes + 1, skew);
        rig_.mirrored_.push_back(
            {*end.gpu, copy, pass.bytes + 1, const_cast<std::byte*>(end.data)});
      }
      end.data = copy;
    });
    reducer_->Run(std::move(pass), std::move(done));
  }

 private:
  GpuRig& rig_;
  const std::vector<std::optional<int>> cards_;
  std::unique_ptr<LocalReducer> reducer_;
};

GpuRig::GpuRig(LocalOptions options) : cards_(ListCudaGpus().value().size()) {
  const auto into = [this](std::string& log) {
    return [this, &log](const std::string& line) {
      const absl::MutexLock lock(mutex_);
      absl::StrAppend(&log, line, "\n");
    };
  };
  options.note = into(notes_);
  options.warn = into(warnings_);
  back_end_ = LocalBackEnd::Create(std::move(options), pool_).value();
}

std::string GpuRig::Read(const std::string& log) {
  const absl::MutexLock lock(mutex_);
  return log;
}

GpuRig::Card& GpuRig::Open(int card) {
  Card& open = cards_.at(card);
  if (open.device == nullptr) {
    open.device = MakeCudaDevice(card);
    open.stream = open.device->CreateStream().value();
  }
  return open;
}

std::byte* GpuRig::Upload(int card, const std::byte* data, size_t bytes, size_t skew) {
  const auto& [device, stream] = Open(card);
  const DeviceMemory staging = device->AllocateStaging(bytes).value();
  std::copy_n(data, bytes, staging.get());
  std::byte* const copy = memory_.emplace_back(device->Allocate(skew + bytes).value()).get() + skew;
  stream->Copy(staging.get(), bytes, copy);
  EXPECT_EQ(Finish(*stream), absl::OkStatus());
  return copy;
}

void GpuRig::Download(int card, const std::byte* data, size_t bytes, std::byte* to) {
  const auto& [device, stream] = Open(card);
  const DeviceMemory staging = device->AllocateStaging(bytes).value();
  stream->Copy(data, bytes, staging.get());
  EXPECT_EQ(Finish(*stream), absl::OkStatus());
  std::copy_n(staging.get(), bytes, to);
}

std::unique_ptr<LocalReducer> GpuRig::ForWorkersOn(const std::vector<std::optional<int>>& cards) {
  return std::make_unique<Mirror>(*this, cards);
}

absl::Status GpuRig::Run(LocalReducer& reducer, const std::vector<LocalPass>& passes) {
  std::deque<std::future<absl::Status>> outcomes;
  std::promise<void> queued;
  pool_.Submit([all = queued.get_future()] { all.wait(); });
  for (const LocalPass& pass : passes) outcomes.push_back(Launch(reducer, pass));
  queued.set_value();
  absl::Status status;
  for (auto& outcome : outcomes) status.Update(outcome.get());
  for (const auto& [card, data, bytes, home] : std::exchange(mirrored_, {})) {
    Download(card, data, bytes, home);
  }
  return status;
}

void GpuRig::CheckRandomPasses(const std::vector<std::optional<int>>& cards, size_t max_bytes,
                               int count, bool everyone) {
  std::deque<Trial> trials;
  std::vector<LocalPass> passes;
  passes.reserve(2 * count);
  for (int i = 0; i < 2 * count; ++i) {
    passes.push_back(trials.emplace_back(cards.size(), max_bytes, i / 2, everyone).pass());
  }
  ASSERT_EQ(Run(*ForWorkersOn(cards), passes), absl::OkStatus());
  for (size_t i = 0; i < trials.size(); i += 2) {
    SCOPED_TRACE(i / 2);
    EXPECT_TRUE(reference::SameBits(trials[i].Check(), trials[i + 1].Check()));
  }
}

}  // namespace gradkv
