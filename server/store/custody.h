#ifndef GRADKV_SERVER_STORE_CUSTODY_H_
#define GRADKV_SERVER_STORE_CUSTODY_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/rows/row_list.h"

namespace gradkv {

inline constexpr PartSet kTheValue{1};

// Which parts of a key one host holds, and which asynchronous changes are in them.
class Custody {
 public:
  explicit Custody(size_t parts) : versions_(parts) {}

  // 0 for a part that is not here. Two hosts' copies with the same version are the same.
  std::span<const uint64_t> versions() const { return versions_; }
  void CountChange(const PartSet& parts);

  // The parts that a push is in, if it is among the last few thousand. An id of 0 is in none.
  PartSet Applied(uint64_t retry_id) const;
  void NoteApplied(uint64_t retry_id, const PartSet& parts);

  // For a part that comes from another host, or with version 0 goes. The oldest id is first.
  std::vector<uint64_t> RetryIdsIn(size_t part) const;
  void Replace(size_t part, uint64_t version, std::span<const uint64_t> retry_ids);

  // Whether an init of the key may have been answered.
  bool confirmed() const { return confirmed_; }
  void Confirm() { confirmed_ = true; }

 private:
  struct RetryIds {
    absl::flat_hash_map<uint64_t, PartSet> parts;
    std::deque<uint64_t> order;
  };

  void ForgetOldest();

  std::vector<uint64_t> versions_;
  std::unique_ptr<RetryIds> retry_ids_;  // Most keys never have any.
  bool confirmed_ = false;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_STORE_CUSTODY_H_
