#include "proto/printable.h"

#include <utf8_validity.h>

#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace gradkv {
namespace {

void AppendEscaped(std::string& out, char byte) {
  absl::StrAppendFormat(&out, "\\x%02x", static_cast<unsigned char>(byte));
}

// U+2028 to U+202E and U+2066 to U+2069 end a line for some readers, or turn the rest of it round.
bool ReordersText(std::string_view utf8) {
  if (!utf8.starts_with('\xE2')) return false;
  const int low = ((utf8[1] & 0x3F) << 6) | (utf8[2] & 0x3F);
  return (low >= 0x28 && low <= 0x2E) || (low >= 0x66 && low <= 0x69);
}

void AppendPrintable(std::string& out, std::string_view utf8) {
  for (size_t i = 0; i < utf8.size(); ++i) {
    const std::string_view next = utf8.substr(i, 3);
    if (absl::ascii_iscntrl(utf8[i])) {
      AppendEscaped(out, utf8[i]);
    } else if (utf8[i] == '\xC2' && (utf8[i + 1] & 0xE0) == 0x80) {  // U+0080 to U+009F.
      AppendEscaped(out, utf8[++i]);
    } else if (ReordersText(next)) {
      absl::StrAppendFormat(&out, "\\u2%03x", ((next[1] & 0x3F) << 6) | (next[2] & 0x3F));
      i += 2;
    } else {
      out += utf8[i];
    }
  }
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const size_t valid = utf8_range::SpanStructurallyValid(text);
    AppendPrintable(printable, text.substr(0, valid));
    if (valid == text.size()) break;
    AppendEscaped(printable, text[valid]);
    text.remove_prefix(valid + 1);
  }
  return printable;
}

}  // namespace gradkv
