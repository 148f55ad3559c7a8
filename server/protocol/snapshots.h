#ifndef GRADKV_SERVER_PROTOCOL_SNAPSHOTS_H_
#define GRADKV_SERVER_PROTOCOL_SNAPSHOTS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/protocol/context.h"
#include "server/store/stored_key.h"

namespace gradkv {

// One snapshot being put together. It aims at the latest round that any of its keys has reached or
// is writing, and pins each key as it gets there, so training never waits for it.
class Snapshot {
 public:
  static absl::StatusOr<Snapshot> Begin(const Store& store, const v1::Snapshot& request);

  // After a round of any key.
  absl::Status OnRound(const Store& store, const std::string& name);

  bool complete() const { return missing_.empty(); }
  v1::Reply ToReply() const;                              // Needs complete().
  std::string DescribeMissing(const Store& store) const;  // Needs the opposite.

 private:
  uint64_t round_ = 0;
  v1::Reply reply_;
  std::vector<absl::Cord> values_;
  std::multimap<std::string, size_t> missing_;  // With their places in `values_`.
};

// From a store that will not change again.
absl::StatusOr<v1::Reply> FinalSnapshot(const Store& store, const Call& call);

// The snapshots that wait on this host.
class Snapshots {
 public:
  Snapshots(Context& context, const Store& store) : context_(context), store_(store) {}

  void Begin(const CallPtr& call);
  void OnRound(const std::string& name);  // Also after the key's deletion.
  void OnLoaded();
  void GiveUp(Call& call);
  void OnNoMoreRounds();

 private:
  struct Waiting {
    CallPtr call;
    Snapshot snapshot;
  };

  Context& context_;
  const Store& store_;
  std::map<uint64_t, Waiting> waiting_;  // By call.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_SNAPSHOTS_H_
