#ifndef GRADKV_SERVER_PROTOCOL_RESIDUALS_H_
#define GRADKV_SERVER_PROTOCOL_RESIDUALS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "gradkv/v1/checkpoint.pb.h"
#include "server/protocol/context.h"
#include "server/store/fields.h"

namespace gradkv {

// What compression has left out so far, for each key and all-reduce, as one float32 per element.
class Residuals {
 public:
  // Only this host's own calls change the first side, and only other hosts' partials the second, so
  // a peer that disagrees cannot pull memory from under an exchange.
  enum class Side : uint8_t {
    kPartial,  // Of this host's sums.
    kTotal,    // Of the chunks that this daemon owns.
  };

  // Rounds that follow one another with the same tensor and compression share their residuals.
  struct Series {
    static absl::StatusOr<Series> Of(const v1::checkpoint::Entry& entry);

    TensorSpec tensor;
    Compression compression;
    uint64_t since = 0;  // The first of them. 0 for a key, and after a load.
    bool operator==(const Series&) const = default;
  };

  struct Owned {
    size_t count;
    Buffer residual;  // Null if the codec's totals are exact.
  };

  struct Line {
    Series series;
    ChunkLayout layout;
    std::map<size_t, size_t> owned;  // For totals: from chunk to its place in `floats`.
    Reservation reservation;
    Buffer floats;
  };
  using Lines = std::map<std::pair<RoundId, Side>, Line>;

  explicit Residuals(Context& context) : context_(context) {}

  // Each starts from zeros unless the series is the one that the name has, and frees what it has if
  // the series is not compressed.
  absl::Status Cover(const RoundId& id, Side side, const Series& series);
  absl::Status CoverBoth(const RoundId& id, const Series& series);
  absl::Status CoverCall(const RoundId& id, const TensorSpec& tensor,
                         const Compression& compression);  // Goes on with the series, if it fits.

  void Release(const RoundId& id);

  // These three need the partial side.
  uint64_t Since(const RoundId& id) const { return PartialOf(id).series.since; }
  Buffer OfPartials(const RoundId& id) const { return PartialOf(id).floats; }
  Buffer OfPartial(const RoundId& id, size_t chunk) const;

  std::optional<Owned> OfTotal(const RoundId& id, size_t chunk) const;  // If it is owned here.

  // One entry, with no index, for each name that has a partial side.
  std::map<RoundId, v1::checkpoint::Entry> List() const;

  // "partial" and "total", not copied. One that this daemon lacks for the entry has no elements.
  Fields Export(const RoundId& id, const v1::checkpoint::Entry& entry) const;

  // Where the bytes of each such field go. It needs CoverBoth.
  absl::StatusOr<std::vector<Buffer>> PlacesFor(const RoundId& id, const Fields& fields) const;

  // Those of `other` replace the ones of all all-reduces.
  void TakeAllReduces(Residuals& other);

  // An elastic job keeps a copy at each commit, and each view begins with it, so a step that failed
  // leaves no trace. Residuals of totals are left out if this daemon now owns other chunks.
  void CopyTo(Lines& kept, Context::Then done);
  absl::Status CopyFrom(const Lines& kept);

 private:
  const Line* Find(const RoundId& id, Side side) const;
  const Line& PartialOf(const RoundId& id) const { return lines_.at({id.Line(), Side::kPartial}); }

  Context& context_;
  Lines lines_;
};

inline float* Floats(const Buffer& residual) { return reinterpret_cast<float*>(residual.data()); }

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_RESIDUALS_H_
