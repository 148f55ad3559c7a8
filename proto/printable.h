#ifndef GRADKV_PROTO_PRINTABLE_H_
#define GRADKV_PROTO_PRINTABLE_H_

#include <string>
#include <string_view>

namespace gradkv {

// Writes control characters and bytes that are not UTF-8 as \xNN or \uNNNN, so that the result is
// one line of valid UTF-8 and moves no cursor.
std::string Printable(std::string_view text);

}  // namespace gradkv

#endif  // GRADKV_PROTO_PRINTABLE_H_
