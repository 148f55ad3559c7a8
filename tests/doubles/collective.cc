#include "tests/doubles/collective.h"

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

#include "tests/doubles/simulated_gpu.h"

namespace gradkv::doubles {
namespace {

// Calls `visit` with a value of the stored type, and one of the type that it is added in.
template <typename Visit>
auto WithType(ncclDataType_t type, Visit visit) {
  switch (type) {
    case ncclFloat16:
      return visit(__half(), 0.0F);
    case ncclBfloat16:
      return visit(__nv_bfloat16(), 0.0F);
    case ncclFloat32:
      return visit(0.0F, 0.0F);
    case ncclFloat64:
      return visit(0.0, 0.0);
    case ncclInt32:  // Unsigned sums wrap around.
      return visit(uint32_t{0}, uint32_t{0});
    case ncclInt64:
      return visit(uint64_t{0}, uint64_t{0});
    default:
      Broken("this NCCL type is not simulated");
  }
}

}  // namespace

size_t Collective::bytes() const {
  return count * WithType(type, [](auto stored, auto /*wide*/) { return sizeof(stored); });
}

double ReadScalar(ncclDataType_t type, const void* scalar) {
  return WithType(type, [&]<typename T, typename Wide>(T, Wide) {
    return static_cast<double>(static_cast<Wide>(*static_cast<const T*>(scalar)));
  });
}

void Compute(const Collective& collective, std::span<const Share> shares) {
  WithType(collective.type, [&]<typename T, typename Wide>(T, Wide) {
    std::vector<T> total;
    for (const Share& share : shares) {
      if (share.input == nullptr) continue;
      const auto* const input = static_cast<const T*>(share.input);
      std::vector<T> term(input, input + collective.count);
      for (size_t i = 0; i < term.size(); ++i) {
        if (collective.premultiplied) term[i] = T(Wide(term[i]) * Wide(share.factor));
        if (!total.empty()) term[i] = T(Wide(term[i]) + Wide(total[i]));
      }
      total.swap(term);
    }
    for (const Share& share : shares) {
      if (share.output != nullptr) std::memcpy(share.output, total.data(), collective.bytes());
    }
  });
}

}  // namespace gradkv::doubles
