#ifndef GRADKV_CLIENT_SETTINGS_H_
#define GRADKV_CLIENT_SETTINGS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/options.h"
#include "proto/address.h"
#include "proto/credentials.h"

namespace gradkv::client {

// ConnectOptions, completed from the environment and validated.
struct Settings {
  // An error names the option or variable at fault. An empty variable counts as unset.
  static absl::StatusOr<Settings> Resolve(const ConnectOptions& options);

  Address address;
  Credentials credentials;  // None on a Unix socket.
  std::string job;
  std::optional<int> rank;  // None for a reader. In an elastic job, always 0 of 1.
  int world_size = 0;
  std::optional<int> local_rank;
  bool keep = false;
  absl::Duration timeout;

  bool elastic = false;
  int min_workers = 1;
  std::string checkpoint;
  int64_t every = 0;  // 0 for never.
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_SETTINGS_H_
