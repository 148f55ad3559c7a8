#ifndef GRADKV_SERVER_CODECS_CODECS_H_
#define GRADKV_SERVER_CODECS_CODECS_H_

// Compression of one chunk, on its way to its owner and back. These are pure functions for any
// thread, with an active Compression and at least one element. Every CPU gives the same bits,
// however the Cords are cut.
//
// A residual is one float32 per element, at first zeros. It is added to what is to be sent, and
// then holds what the encoding left out. A chunk with an infinity or a NaN in it leaves the
// residual as it is, and decodes to NaNs at the end, so one bad step is seen by all and poisons no
// later one. The arithmetic is float32, so a float64 beyond its range counts as an infinity.

#include <cstddef>
#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "tensor/kernels.h"
#include "tensor/rule.h"

namespace gradkv {

absl::Cord EncodePartial(const Compression& compression, DType dtype, const absl::Cord& values,
                         float* residual);

// For a partial that is not added to others. InvalidArgument if it is malformed.
absl::Status DecodePartial(const Compression& compression, const absl::Cord& partial, DType dtype,
                           size_t count, std::byte* output);

// False if the way back is exact, as for kTwoBit.
bool TotalHasResidual(const Compression& compression);

// Encodes Σ scale·partial, added in the order given, from one or more encoded partials of `count`
// elements. `residual` is null unless TotalHasResidual. InvalidArgument if a partial is malformed.
absl::StatusOr<absl::Cord> EncodeTotal(const Compression& compression, size_t count,
                                       std::span<const CordTerm> partials, float* residual);

// InvalidArgument if the total is malformed.
absl::Status DecodeTotal(const Compression& compression, const absl::Cord& total, DType dtype,
                         size_t count, std::byte* output);

}  // namespace gradkv

#endif  // GRADKV_SERVER_CODECS_CODECS_H_
