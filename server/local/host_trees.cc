#include "server/local/host_trees.h"

#include "device/host_device.h"
#include "server/local/ends.h"

namespace gradkv {
namespace {

Devices MakeHostDevices(int count) {
  Devices devices;
  for (int gpu = 0; gpu < count; ++gpu) devices.push_back(MakeHostDevice());
  return devices;
}

}  // namespace

void HostTreeReducer::Run(LocalPass pass, Done done) {
  ForEachEnd(pass, [&](auto& end) { end.gpu = worker_gpus_.at(end.worker); });
  executor_.Run(std::move(pass), plan_, std::move(done));
}

HostTrees::HostTrees(const Machine& machine, ThreadPool& pool)
    : executor_(MakeHostDevices(machine.size()), machine.routes, pool), plans_(machine) {}

std::unique_ptr<LocalReducer> HostTrees::ForWorkers(const std::vector<int>& local_ranks) {
  std::vector<int> gpus = local_ranks;
  for (int& gpu : gpus) gpu %= plans_.machine().size();
  if (gpus.empty()) gpus.push_back(0);
  return std::make_unique<HostTreeReducer>(plans_.For({gpus.begin(), gpus.end()}), gpus, executor_);
}

}  // namespace gradkv
