#ifndef GRADKV_SERVER_CLUSTER_ETCD_CONFIG_H_
#define GRADKV_SERVER_CLUSTER_ETCD_CONFIG_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/address.h"

namespace gradkv {

inline constexpr char kDefaultCluster[] = "default";

struct EtcdUrl {
  // "http://HOST:PORT", "https://HOST:PORT" or "HOST:PORT", with commas between.
  static absl::StatusOr<std::vector<EtcdUrl>> ParseList(std::string_view text);

  std::string scheme;  // "http", "https", or empty to leave it to the other settings.
  Address address;
};

// --etcd and the flags that go with it. Errors name the flags.
struct EtcdConfig {
  absl::Status Validate() const;

  bool tls() const;
  std::string Spell(const EtcdUrl& url) const;  // With the scheme that is used.
  std::string SpellUrls() const;

  std::vector<EtcdUrl> urls;  // None for a daemon without etcd.
  std::optional<std::string> cluster;

  // PEM text. Without `ca`, the system's authorities count.
  std::string ca;
  std::string cert;
  std::string key;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_CLUSTER_ETCD_CONFIG_H_
