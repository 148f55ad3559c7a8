#ifndef GRADKV_CLIENT_OPTIONS_H_
#define GRADKV_CLIENT_OPTIONS_H_

// The arguments of the calls in client/client.h. A `timeout` is how long the call may wait for
// other workers; left out, it is the daemon's progress timeout.

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "tensor/spec.h"

namespace gradkv {

// A key's name. An integer means its decimal string.
struct Key {
  // NOLINTBEGIN(google-explicit-constructor)
  Key(const std::convertible_to<std::string_view> auto& text) : name(std::string_view(text)) {}
  Key(std::integral auto number) : name(std::to_string(number)) {}
  // NOLINTEND(google-explicit-constructor)

  std::string name;
};

// What is left out comes from the environment variable beside it.
struct ConnectOptions {
  std::string address;  // GRADKV_ADDRESS: unix:PATH or HOST:PORT. Else this user's local daemon.
  std::string job;      // GRADKV_JOB. Else "default".

  // With neither a rank nor a world size, the client is a job's only worker.
  std::optional<int> rank;        // RANK, SLURM_PROCID.
  std::optional<int> world_size;  // WORLD_SIZE, SLURM_NTASKS.
  std::optional<int> local_rank;  // LOCAL_RANK, SLURM_LOCALID, through CUDA_VISIBLE_DEVICES.

  // Have no rank, whatever the environment says: nobody waits for this client. It can read,
  // and in a kept job it can also create and push asynchronous keys and tables.
  bool reader = false;

  bool keep = false;  // Keep the job's keys after its last worker closes, until `gradkv drop`.

  std::string token_file;  // GRADKV_TOKEN_FILE. Only for TCP.

  // For the daemon to answer and all ranks to join. GRADKV_CONNECT_TIMEOUT, in seconds. Else 60 s.
  std::optional<absl::Duration> timeout;

  // The job goes on when workers and daemons come and go. It must be named. Ranks do not count.
  bool elastic = false;
  int min_workers = 1;           // With fewer, an elastic job does not begin, or pauses.
  std::string checkpoint;        // A folder, as for Save, that it writes and starts from.
  std::optional<int64_t> every;  // Steps between checkpoints. Else only where a loop ends.

  // Only for TCP. Any of them turns TLS on, and their files are PEM.
  std::string tls_ca;    // GRADKV_TLS_CA: who signed the daemon's certificate. Else the system's.
  std::string tls_cert;  // GRADKV_TLS_CERT: this client's certificate, for mutual TLS.
  std::string tls_key;   // GRADKV_TLS_KEY: its private key.
  std::string tls_name;  // GRADKV_TLS_NAME: in the daemon's certificate. Else the address's host.
};

struct CallOptions {
  std::optional<absl::Duration> timeout;
};

// The members of UpdateRule in tensor/rule.h, which explains them.
struct InitOptions {
  Reduce reduce = Reduce::kSum;
  std::optional<Optimizer> optimizer;  // Sgd, Adam, AdamW or Adagrad.
  std::optional<absl::Duration> timeout;
  Mode mode = Mode::kSync;
  std::optional<int64_t> staleness;
  Compression compression;
  std::optional<Group> group;
};

struct TableOptions {
  DType dtype = DType::kFloat32;
  Reduce reduce = Reduce::kSum;
  std::optional<Optimizer> optimizer;
  Mode mode = Mode::kSync;
  RowInit init;
  std::optional<absl::Duration> timeout;
};

struct PushOptions {
  double weight = 1;  // Its part in a mean, usually the batch size. With 0 the data is not read.
  std::optional<absl::Duration> timeout;
  int priority = 0;  // Between hosts, its data overtakes that of lower priority.

  // Unless it is 0: an asynchronous push that repeats a recent one's id changes nothing.
  uint64_t retry_id = 0;
};

struct AllReduceOptions {
  Reduce reduce = Reduce::kSum;
  double weight = 1;
  std::optional<absl::Duration> timeout;
  int priority = 0;
  Compression compression;
};

struct SnapshotOptions {
  std::optional<uint64_t> newer_than;  // Wait for a round after this one.
  std::optional<absl::Duration> timeout;
};

// Collectives match by name, so those with different names may overlap in any order.
struct BarrierOptions {
  std::string name;
  std::optional<absl::Duration> timeout;
};

struct RootOptions {
  int root = 0;
  std::string name;
  std::optional<absl::Duration> timeout;
};

}  // namespace gradkv

#endif  // GRADKV_CLIENT_OPTIONS_H_
