#ifndef GRADKV_PROTO_JSON_STRING_H_
#define GRADKV_PROTO_JSON_STRING_H_

#include <string>
#include <string_view>

namespace gradkv {

// In quotes. `utf8` must be valid, as is a string of a parsed message, or what Printable returns.
std::string JsonString(std::string_view utf8);

}  // namespace gradkv

#endif  // GRADKV_PROTO_JSON_STRING_H_
