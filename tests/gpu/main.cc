// The programs behind the rows of the `check` script.

#include <dlfcn.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "device/cuda_device.h"
#include "tests/gpu/checks.h"
#include "tests/gpu/verdict.h"

namespace gradkv::check {
namespace {

void ListGpus() {
  const absl::StatusOr<std::vector<CudaGpu>> gpus = ListCudaGpus();
  if (absl::IsUnavailable(gpus.status())) return Skip(gpus.status().message());
  Must(gpus.status());
  cudaDeviceProp first = {};
  int driver = 0;
  Must(cudaGetDeviceProperties(&first, 0));
  Must(cudaDriverGetVersion(&driver));
  Pass(absl::StrCat(gpus->size(), " x ", first.name, ", sm_", first.major, first.minor,
                    ", driver for CUDA ", driver / 1000, ".", driver % 1000 / 10));
}

void FindNccl() {
  if (dlopen("libnccl.so.2", RTLD_LAZY) == nullptr) return Skip(dlerror());
  Pass("found");
}

}  // namespace
}  // namespace gradkv::check

int main(int argc, char** argv) {
  using namespace gradkv::check;  // NOLINT(google-build-using-namespace)
  constexpr std::string_view kUsage = "usage: gpu_checks CHECK [MIB [GPUS [CPU_EVERY]]]";
  const auto number = [&](int place) {
    int value = 0;
    if (place < argc && (!absl::SimpleAtoi(argv[place], &value) || value < 0)) Fail(kUsage);
    return value;
  };
  const Workload workload{static_cast<size_t>(number(2)) << 20, number(3), number(4)};
  const std::map<std::string, std::function<void()>> checks = {
      {"gpus", ListGpus},
      {"find-nccl", FindNccl},
      {"kernels", CheckKernels},
      {"add", [&] { MeasureAdd(workload.bytes); }},
      {"down", [&] { MeasureStagingDown(workload.bytes); }},
      {"up", [&] { MeasureStagingUp(workload.bytes); }},
      {"work", [&] { Work(workload); }},
      {"survive", [&] { Survive(workload); }},
      {"victim", [&] { Victim(workload); }},
  };
  if (argc < 2 || !checks.contains(argv[1])) Fail(kUsage);
  checks.at(argv[1])();
}
