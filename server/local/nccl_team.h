#ifndef GRADKV_SERVER_LOCAL_NCCL_TEAM_H_
#define GRADKV_SERVER_LOCAL_NCCL_TEAM_H_

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "device/device.h"
#include "device/nccl_library.h"
#include "server/local/local_pass.h"

namespace gradkv {

// The communicators, streams and scratch memory with which NCCL runs passes on one set of GPUs. In
// a pass, `gpu` is an index into the devices. Not thread-safe.
class NcclTeam {
 public:
  static constexpr size_t kStagingBytes = size_t{4} << 20;

  // Which collective the pass is, if it is exactly one.
  static std::optional<Collective::Kind> KindOf(const LocalPass& pass);

  // What the pass needs of kStagingBytes.
  static size_t StagedBytes(const LocalPass& pass);

  // The clique's ranks are `gpus`, in order.
  static absl::StatusOr<NcclTeam> Create(std::unique_ptr<NcclClique> clique,
                                         const std::set<int>& gpus, const Devices& devices);

  // As one group, and waits for it. After an error NCCL is aborted, and the team is of no more use.
  absl::Status Run(std::span<const LocalPass> passes, absl::Duration timeout);

 private:
  NcclTeam() = default;

  Collective Prepare(const LocalPass& pass, size_t offset);
  absl::Status Await(absl::Status status, absl::Duration timeout);

  std::map<int, int> ranks_;  // By GPU.
  DeviceMemory staging_;
  std::vector<DeviceMemory> scratch_;
  std::vector<std::unique_ptr<Stream>> streams_;
  std::unique_ptr<NcclClique> clique_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_NCCL_TEAM_H_
