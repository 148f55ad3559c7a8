#include "server/io/endpoints.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <climits>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "proto/resolve.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr char kEveryInterface[] = "0.0.0.0";  // gRPC listens on IPv6 too for this.

// This host's address on the route to `target`. Connecting a UDP socket sends nothing.
std::optional<std::string> SourceTowards(const Address& target) {
  const absl::StatusOr<Resolved> resolved = Resolve(target);
  if (!resolved.ok()) return std::nullopt;
  const addrinfo& remote = **resolved;
  const FileDescriptor probe(socket(remote.ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto* local = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> text{};
  if (connect(probe.get(), remote.ai_addr, remote.ai_addrlen) != 0 ||
      getsockname(probe.get(), local, &size) != 0 ||
      getnameinfo(local, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return std::nullopt;
  }
  return text.data();
}

// gRPC is content with any one of a name's addresses, which would let two daemons share a port.
Address WithoutLocalhost(Address address) {
  if (address.host == "localhost") address.host = "127.0.0.1";
  return address;
}

bool IsThisHost(const Address& address) { return CheckBindable({.host = address.host}).ok(); }

std::string ReachableHost(const std::optional<Address>& coordinator) {
  if (!coordinator) return HostName();
  if (IsThisHost(*coordinator)) return coordinator->host;
  // A coordinator that starts later may not even have its name yet.
  return SourceTowards(*coordinator).value_or(HostName());
}

sockaddr_un UnixAddress(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  return address;
}

absl::Status PrepareFolder(const std::string& socket_path) {
  const std::string folder = std::filesystem::path(socket_path).parent_path();
  if (folder.empty()) return absl::OkStatus();
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot make the socket's folder ", folder));
  }
  // Anyone can make a folder in /tmp, so the default one may be another user's.
  struct stat info{};
  if (socket_path == DefaultSocketPath() &&
      (lstat(folder.c_str(), &info) != 0 || !S_ISDIR(info.st_mode) || info.st_uid != geteuid() ||
       (info.st_mode & (S_IRWXG | S_IRWXO)) != 0)) {
    return absl::PermissionDeniedError(absl::StrCat(
        folder, " is not a folder that is private to you; remove it, or give --socket"));
  }
  return absl::OkStatus();
}

}  // namespace

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

absl::Status CheckBindable(const Address& address) {
  GRADKV_ASSIGN_OR_RETURN(const Resolved resolved, Resolve(address));
  const FileDescriptor probe(socket(resolved->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(probe.get(), resolved->ai_addr, resolved->ai_addrlen) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot listen on ", address.ToString()));
  }
  return absl::OkStatus();
}

absl::StatusOr<TcpChoice> ChooseTcp(const std::optional<Address>& listen,
                                    const std::optional<Address>& coordinator) {
  if (listen) {
    const Address address = WithoutLocalhost(*listen);
    GRADKV_RETURN_IF_ERROR(CheckBindable(address));
    const bool everywhere = address.host == kEveryInterface || address.host == "::";
    return TcpChoice{{address}, everywhere ? ReachableHost(coordinator) : address.host};
  }
  if (!coordinator) return TcpChoice{};

  const Address target = WithoutLocalhost(*coordinator);
  TcpChoice choice{.reachable_host = ReachableHost(target)};
  // A host's own name often resolves to loopback there, and to something else on the others.
  Address address{.host = choice.reachable_host};
  if (!Resolve(address, AI_NUMERICHOST).ok()) address.host = kEveryInterface;
  if (const Address own{.host = address.host, .port = target.port};
      IsThisHost(target) && CheckBindable(own).ok()) {
    choice.candidates.push_back(own);
  }
  choice.candidates.push_back(address);
  return choice;
}

absl::Status ClearSocketPath(const std::string& path) {
  GRADKV_RETURN_IF_ERROR(PrepareFolder(path));
  struct stat info{};
  if (lstat(path.c_str(), &info) != 0) return absl::OkStatus();
  if (!S_ISSOCK(info.st_mode)) {
    return absl::AlreadyExistsError(absl::StrCat(path, " exists, and is not a socket"));
  }
  // Only a socket that nobody has open refuses. One of another type gives another error.
  const FileDescriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const sockaddr_un address = UnixAddress(path);
  if (connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 ||
      errno != ECONNREFUSED) {
    return absl::AlreadyExistsError(absl::StrCat(
        "the socket ", path, " is already in use; stop that daemon, or give another --socket"));
  }
  if (unlink(path.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot remove the stale socket ", path));
  }
  return absl::OkStatus();
}

absl::StatusOr<FileDescriptor> ListenAt(const std::string& path, int type) {
  FileDescriptor listener(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const sockaddr_un address = UnixAddress(path);
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot listen on ", path));
  }
  return listener;
}

}  // namespace gradkv
