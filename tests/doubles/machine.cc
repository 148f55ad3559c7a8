#include "tests/doubles/machine.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>
#include <string>

namespace gradkv::doubles {
namespace {

std::atomic<pid_t> initialized_in = 0;
thread_local bool on_stream_thread = false;

std::mutex counters_mutex;
Counters counters = {};

std::vector<std::string> Listed(const char* variable) {
  const char* const value = std::getenv(variable);
  std::istringstream text(value == nullptr ? "" : value);
  std::vector<std::string> words;
  for (std::string word; std::getline(text, word, ',');) words.push_back(word);
  return words;
}

std::vector<Gpu*> ListGpus() {
  const int64_t count = Switch("GPUS", 2);
  std::vector<Gpu*> gpus;
  const auto add = [&](int physical) {
    gpus.push_back(new Gpu{.device = static_cast<int>(gpus.size()), .physical = physical});
  };
  if (std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) {
    for (int physical = 0; physical < count; ++physical) add(physical);
  }
  for (const std::string& word : Listed("CUDA_VISIBLE_DEVICES")) {
    const int physical = std::stoi(word);
    if (physical < 0 || physical >= count) break;
    add(physical);
  }
  return gpus;
}

}  // namespace

void Broken(std::string_view rule) {
  std::fprintf(stderr, "simulated GPU, in %s: rule broken: %s\n", program_invocation_short_name,
               std::string(rule).c_str());
  std::abort();
}

int64_t Switch(std::string_view name, int64_t otherwise) {
  const char* const value = std::getenv(("GRADKV_DOUBLE_" + std::string(name)).c_str());
  return value == nullptr ? otherwise : std::stoll(value);
}

bool Fails(std::string_view what) {
  return std::ranges::count(Listed("GRADKV_DOUBLE_FAIL"), what) > 0;
}

CUresult Initialize() {
  if (Fails("init")) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
  if (VisibleGpus().empty()) return CUDA_ERROR_NO_DEVICE;
  pid_t first = 0;
  initialized_in.compare_exchange_strong(first, getpid());
  return initialized_in == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

void RequireCallable() {
  Require(!on_stream_thread, "a callback must make no CUDA call");
  Require(initialized_in != 0, "cuInit must come first");
  Require(initialized_in == getpid(), "a forked child cannot use its parent's CUDA");
}

const std::vector<Gpu*>& VisibleGpus() {
  static const auto* const gpus = new std::vector(ListGpus());
  return *gpus;
}

Gpu* FindGpu(int device) {
  RequireCallable();
  return device >= 0 && device < std::ssize(VisibleGpus()) ? VisibleGpus()[device] : nullptr;
}

bool CanBePeers(int physical, int other) {
  const int64_t island = Switch("ISLAND", 64);
  return physical != other && physical / island == other / island;
}

int64_t MemoryPerGpu() { return Switch("MEMORY", int64_t{4} << 30); }

std::vector<Gpu*>& ContextStack() {
  RequireCallable();
  // Never destroyed, since destructors call CUDA while a thread or the process ends.
  thread_local auto* const stack = new std::vector<Gpu*>;
  return *stack;
}

Gpu& CurrentGpu() {
  Require(!ContextStack().empty(), "the calling thread must have a current device or context");
  Gpu& gpu = *ContextStack().back();
  Require(gpu.retains > 0, "a context must be retained while it is used");
  return gpu;
}

void BecomeStreamThread() { on_stream_thread = true; }

void FailGpu(int device) { VisibleGpus().at(device)->failure = CUDA_ERROR_LAUNCH_FAILED; }

void Add(int64_t Counters::* counter, int64_t amount) {
  const std::lock_guard lock(counters_mutex);
  counters.*counter += amount;
}

Counters Count() {
  const std::lock_guard lock(counters_mutex);
  return counters;
}

}  // namespace gradkv::doubles

int64_t gradkv_double_count(const char* name) {
  const gradkv::doubles::Counters now = gradkv::doubles::Count();
  const std::map<std::string_view, int64_t> by_name = {
      {"contexts", now.contexts},
      {"launches", now.launches},
      {"collectives", now.collectives},
      {"aborts", now.aborts},
      {"device_copies", now.device_copies},
      {"bytes_to_host", now.bytes_to_host},
      {"bytes_to_device", now.bytes_to_device},
      {"bytes_to_peer", now.bytes_to_peer},
      {"device_bytes", now.device_bytes},
      {"pinned_bytes", now.pinned_bytes},
      {"open_handles", now.open_handles},
  };
  return by_name.at(name);
}
