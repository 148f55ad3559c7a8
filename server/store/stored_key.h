#ifndef GRADKV_SERVER_STORE_STORED_KEY_H_
#define GRADKV_SERVER_STORE_STORED_KEY_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/store/memory_budget.h"
#include "tensor/buffer.h"
#include "tensor/spec.h"

namespace gradkv {

// One host's replica of a key. Not thread-safe, but for Update::Apply.
class StoredKey {
 public:
  // Writes the next version. Valid until FinishRound, and while the key lives.
  class Update {
   public:
    // Any thread may apply any part, each part once. `reduced` holds whole elements.
    void Apply(size_t offset, const absl::Cord& reduced) const;

   private:
    friend StoredKey;

    DType dtype_ = DType::kFloat32;
    std::optional<Optimizer> optimizer_;
    const std::byte* from_ = nullptr;
    std::byte* to_ = nullptr;
  };

  // The value, and the copy that an update makes while readers pin it.
  static size_t Footprint(const TensorSpec& spec) { return 2 * spec.bytes(); }

  // The key has no value until its first update, round 0, which ignores the optimizer.
  StoredKey(TensorSpec spec, UpdateRule rule, uint64_t generation, Reservation reservation);

  const TensorSpec& spec() const { return spec_; }
  const UpdateRule& rule() const { return rule_; }
  uint64_t generation() const { return generation_; }
  uint64_t next_round() const { return next_round_; }

  // False while an update is writing over the only copy.
  bool readable() const { return !next_ || next_->data() != value_.data(); }

  // The current version, which stays as it is while the Cord lives. Needs readable(). The footprint
  // covers one pinned version; each further one is reserved, or ResourceExhausted.
  absl::StatusOr<absl::Cord> Pin();

  // The version being written, or else the current one. It pins nothing.
  const std::byte* newest() const { return next_ ? next_->data() : value_.data(); }

  // In place, unless the current version is pinned.
  Update BeginUpdate();

  // Publishes the update. A round that had none leaves the value as it is.
  void FinishRound();

 private:
  struct Pinned {
    Buffer value;
    Reservation reservation;
  };

  const TensorSpec spec_;
  const UpdateRule rule_;
  const uint64_t generation_;
  const Reservation reservation_;
  uint64_t next_round_ = 0;
  Buffer value_;
  std::optional<Buffer> next_;
  std::weak_ptr<Pinned> current_pin_;
  std::weak_ptr<Pinned> covered_pin_;
};

// A job's keys on one host. It outlives the job's run if that is kept.
using Store = std::map<std::string, std::shared_ptr<StoredKey>, std::less<>>;

}  // namespace gradkv

#endif  // GRADKV_SERVER_STORE_STORED_KEY_H_
