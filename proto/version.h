#ifndef GRADKV_PROTO_VERSION_H_
#define GRADKV_PROTO_VERSION_H_

#include <cstdint>

namespace gradkv {

inline constexpr char kVersion[] = "0.1.0";

// The versions of the protocol that this release speaks, to clients and to other daemons.
inline constexpr uint32_t kOldestProtocol = 0;
inline constexpr uint32_t kProtocol = 1;

}  // namespace gradkv

#endif  // GRADKV_PROTO_VERSION_H_
