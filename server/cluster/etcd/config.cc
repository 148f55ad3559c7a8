#include "server/cluster/etcd/config.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr size_t kLongestClusterName = 256;

absl::Status Invalid(const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

absl::StatusOr<EtcdUrl> ParseUrl(std::string_view text) {
  if (absl::StrContains(text, '@')) {  // Not quoted, since it may hold a password.
    return Invalid("a URL cannot name a user; give --etcd-cert and --etcd-key");
  }
  EtcdUrl url;
  std::string_view rest = text;
  if (const size_t end = rest.find("://"); end != std::string_view::npos) {
    url.scheme = absl::AsciiStrToLower(rest.substr(0, end));
    rest.remove_prefix(end + 3);
  }
  const absl::StatusOr<Address> address = Address::Parse(absl::StripSuffix(rest, "/"));
  const bool known = url.scheme.empty() || url.scheme == "http" || url.scheme == "https";
  if (!known || !address.ok() || address->port == 0) {
    return Invalid("\"", text, "\" is not http://HOST:PORT, https://HOST:PORT or HOST:PORT ",
                   "(etcd's usual port is 2379)");
  }
  url.address = *address;
  return url;
}

bool HasScheme(const EtcdConfig& config, std::string_view scheme) {
  return std::ranges::find(config.urls, scheme, &EtcdUrl::scheme) != config.urls.end();
}

}  // namespace

absl::StatusOr<std::vector<EtcdUrl>> EtcdUrl::ParseList(std::string_view text) {
  std::vector<EtcdUrl> urls;
  for (const std::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    GRADKV_ASSIGN_OR_RETURN(EtcdUrl url, ParseUrl(absl::StripAsciiWhitespace(item)));
    urls.push_back(std::move(url));
  }
  if (urls.empty()) return Invalid("it needs a URL, such as http://node0:2379");
  return urls;
}

absl::Status EtcdConfig::Validate() const {
  for (const auto& [flag, given] :
       {std::pair("--cluster", cluster.has_value()), std::pair("--etcd-ca", !ca.empty()),
        std::pair("--etcd-cert", !cert.empty()), std::pair("--etcd-key", !key.empty())}) {
    if (given && urls.empty()) return Invalid(flag, " needs --etcd");
  }
  if (cluster && (cluster->empty() || cluster->size() > kLongestClusterName)) {
    return Invalid("--cluster must have 1 to ", kLongestClusterName, " bytes");
  }
  if (!cert.empty() && key.empty()) return Invalid("--etcd-cert needs --etcd-key");
  if (!key.empty() && cert.empty()) return Invalid("--etcd-key needs --etcd-cert");
  if (!HasScheme(*this, "http") || !tls()) return absl::OkStatus();
  if (HasScheme(*this, "https")) return Invalid("--etcd mixes http:// and https://");
  return Invalid(ca.empty() ? "--etcd-cert" : "--etcd-ca", " needs https:// in --etcd");
}

bool EtcdConfig::tls() const { return HasScheme(*this, "https") || !ca.empty() || !cert.empty(); }

std::string EtcdConfig::Spell(const EtcdUrl& url) const {
  return absl::StrCat(tls() ? "https://" : "http://", url.address.ToString());
}

std::string EtcdConfig::SpellUrls() const {
  return absl::StrJoin(urls, ",",
                       [this](std::string* out, const auto& url) { *out += Spell(url); });
}

}  // namespace gradkv
