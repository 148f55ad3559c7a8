#ifndef GRADKV_SERVER_LOCAL_BUNDLE_H_
#define GRADKV_SERVER_LOCAL_BUNDLE_H_

#include <cstddef>
#include <span>
#include <vector>

#include "device/device.h"
#include "server/local/pieces.h"

namespace gradkv {

// Pieces that take the same steps, so that each step is queued once for all of them.
class Bundle {
 public:
  // Pieces join a bundle only up to here, so that the first of them do not wait long for the last.
  static constexpr size_t kMaxBytes = kScratchBytes / Sum::kMaxTerms;

  // One value of every piece: where it is, and the weight of the inputs behind it.
  struct Column {
    struct Cell {
      std::byte* data;
      double weight = 0;
    };

    std::vector<Cell> cells;
    bool packed = false;  // One after another in the daemon's own memory, so one copy moves all.
  };

  explicit Bundle(const Piece& first) { Append(first); }

  // Unless it takes other steps, or there is no room.
  bool TryAppend(const Piece& piece);

  const Tree& tree() const { return *pieces_.front().tree; }
  const LocalPass& first_pass() const { return *pieces_.front().pass; }
  size_t bytes() const { return bytes_; }  // Packed.

  // Whether a kernel that gathers or scatters the pieces costs less than a copy for each.
  bool is_fine_grained() const;

  Column Input(size_t index) const;
  Column Output(size_t index) const;
  Column PackedAt(std::byte* first) const;

  // These two run on the CPU. `staging` is packed. The first writes there the reduction of the
  // inputs in host memory, or else the source. The second copies from there to the result and the
  // outputs in host memory.
  Column StageFromHost(std::byte* staging) const;
  void DeliverToHost(const std::byte* staging) const;

  // These two queue work, and return `to` with its weights. Unless both columns of a move are
  // packed or the bundle is coarse, both must be on the stream's device.
  Column Move(const Column& from, Column to, Stream& stream) const;
  Column Add(std::span<const Column> terms, Column to, Stream& stream) const;

 private:
  void Append(const Piece& piece);

  std::vector<Piece> pieces_;
  std::vector<size_t> offsets_;  // When packed.
  size_t bytes_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_BUNDLE_H_
