#include "proto/address.h"

#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace gradkv {

absl::StatusOr<Address> Address::Parse(std::string_view text) {
  const auto invalid = [text](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat("the address \"", text, "\" ", why...));
  };
  Address address;
  if (std::string_view path = text; absl::ConsumePrefix(&path, "unix:")) {
    if (absl::StartsWith(path, "///")) path.remove_prefix(2);  // gRPC's other spelling.
    if (path.empty()) return invalid("has no path");
    const size_t longest = sizeof(sockaddr_un::sun_path) - 1 - DescriptorSocketPath("").size();
    if (path.size() > longest) return invalid("has a path of over ", longest, " bytes");
    address.path = path;
    return address;
  }
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = absl::ConsumePrefix(&host, "[") && absl::ConsumeSuffix(&host, "]");
  if (colon == std::string_view::npos || host.empty() ||
      host.find_first_of(bracketed ? "/ " : "/ :[]") != std::string_view::npos) {
    return invalid("is neither HOST:PORT nor unix:PATH");
  }
  if (!absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return invalid("needs a port from 0 to 65535");
  }
  address.host = host;
  return address;
}

std::string Address::ToString() const {
  if (is_unix()) return absl::StrCat("unix:", path);
  if (absl::StrContains(host, ':')) return absl::StrCat("[", host, "]:", port);
  return absl::StrCat(host, ":", port);
}

// Not under XDG_RUNTIME_DIR, which a login has and the same user's batch job or service lacks.
std::string DefaultSocketPath() { return absl::StrCat("/tmp/gradkv-", geteuid(), "/daemon.sock"); }

std::string DefaultAddress() {
  const char* address = std::getenv("GRADKV_ADDRESS");
  return address != nullptr && *address != '\0' ? address : "unix:" + DefaultSocketPath();
}

std::string DescriptorSocketPath(std::string_view socket_path) {
  return absl::StrCat(socket_path, ".fd");
}

}  // namespace gradkv
