#ifndef GRADKV_SERVER_LOCAL_LOCAL_OPTIONS_H_
#define GRADKV_SERVER_LOCAL_LOCAL_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "topology/machine.h"

namespace gradkv {

enum class LocalReduce : uint8_t { kTree, kNccl, kAuto };

// The first three are the daemon's flags of the same names.
struct LocalOptions {
  using Log = std::function<void(const std::string&)>;  // Called on any thread.

  std::optional<Machine> topology;
  std::vector<int> devices;  // None, or CUDA's number for each GPU of the topology.
  LocalReduce local_reduce = LocalReduce::kTree;

  std::string nccl_library = "libnccl.so.2";
  absl::Duration nccl_timeout = absl::Minutes(10);
  Log note = [](const std::string&) {};
  Log warn = [](const std::string&) {};
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_LOCAL_OPTIONS_H_
