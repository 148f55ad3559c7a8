#ifndef GRADKV_SERVER_PROTOCOL_RESIDUALS_H_
#define GRADKV_SERVER_PROTOCOL_RESIDUALS_H_

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "gradkv/v1/checkpoint.pb.h"
#include "server/protocol/context.h"
#include "server/store/fields.h"

namespace gradkv {

// What compression has left out so far, for each key and all-reduce: of this host's partials, and
// of the totals of the chunks that it owns. One float32 for each element.
class Residuals {
 public:
  struct Owned {
    size_t count;
    Buffer residual;  // Null if the codec's totals are exact.
  };

  explicit Residuals(Context& context) : context_(context) {}

  // Starts the name's residuals from zeros, unless they are of this tensor and compression.
  absl::Status Cover(const RoundId& id, const TensorSpec& tensor, const Compression& compression);
  void Release(const RoundId& id) { lines_.erase(id.Line()); }

  // Both need Cover. OfTotal is empty if this daemon does not own the chunk.
  Buffer OfPartial(const RoundId& id, size_t chunk) const;
  std::optional<Owned> OfTotal(const RoundId& id, size_t chunk) const;

  // One entry for each name, with no index.
  std::map<RoundId, v1::checkpoint::Entry> List() const;

  // "partial" and "total". Not a copy, and empty if this daemon has nothing of the name.
  Fields Export(const RoundId& id) const;

  // Where the bytes of each of these fields go. It needs Cover.
  absl::StatusOr<std::vector<Buffer>> PlacesFor(const RoundId& id, const Fields& fields) const;

  // Those of `other` replace the ones of all all-reduces.
  void TakeAllReduces(Residuals& other);

 private:
  struct Line {
    TensorSpec tensor;
    Compression compression;
    ChunkLayout layout;
    std::map<size_t, size_t> owned;  // From chunk to its place in `total`, in elements.
    Reservation reservation;
    Buffer partial;
    Buffer total;
  };

  Context& context_;
  std::map<RoundId, Line> lines_;
};

inline float* Floats(const Buffer& residual) { return reinterpret_cast<float*>(residual.data()); }

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_RESIDUALS_H_
