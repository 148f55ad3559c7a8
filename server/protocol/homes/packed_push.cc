#include "server/protocol/homes/packed_push.h"

#include <algorithm>
#include <string_view>

#include "server/codecs/codecs.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr size_t kBlockElements = size_t{64} << 10;

}  // namespace

bool IsPacked(const KeyDefinition& key, int32_t rank, uint64_t retry_id) {
  return key.rule.compression.active() && key.tensor.bytes() > 0 && rank >= 0 && retry_id == 0;
}

absl::Cord Pack(const KeyDefinition& key, const Buffer& values, float* residual) {
  const size_t element = ElementSize(key.tensor.dtype);
  absl::Cord packed;
  for (size_t offset = 0; offset < values.size(); offset += kBlockElements * element) {
    const Buffer block =
        values.Slice(offset, std::min(kBlockElements * element, values.size() - offset));
    const absl::Cord encoded = EncodePartial(key.rule.compression, key.tensor.dtype, block.Lend(),
                                             residual + offset / element);
    const auto length = static_cast<uint32_t>(encoded.size());
    packed.Append(std::string_view(reinterpret_cast<const char*>(&length), sizeof(length)));
    packed.Append(encoded);
  }
  return packed;
}

absl::Status Unpack(const KeyDefinition& key, absl::Cord packed,
                    absl::FunctionRef<void(size_t, const absl::Cord&)> use) {
  const size_t element = ElementSize(key.tensor.dtype);
  const size_t elements = key.tensor.elements();
  const Buffer block = Buffer::Allocate(std::min(kBlockElements, elements) * element);
  for (size_t first = 0; first < elements; first += kBlockElements) {
    const size_t count = std::min(kBlockElements, elements - first);
    uint32_t length = 0;
    CopyCord(packed.Subcord(0, sizeof(length)), reinterpret_cast<std::byte*>(&length));
    GRADKV_RETURN_IF_ERROR(DecodePartial(key.rule.compression,
                                         packed.Subcord(sizeof(length), length), key.tensor.dtype,
                                         count, block.data()));
    packed = packed.Subcord(sizeof(length) + length, packed.size());
    use(first * element, block.Slice(0, count * element).Lend());
  }
  return absl::OkStatus();
}

}  // namespace gradkv
