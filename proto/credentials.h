#ifndef GRADKV_PROTO_CREDENTIALS_H_
#define GRADKV_PROTO_CREDENTIALS_H_

// What lets a caller in on TCP, and what it trusts. No error quotes a secret.

#include <string>

#include "absl/status/statusor.h"

namespace gradkv {

struct Tls {
  bool enabled() const { return !ca.empty() || !cert.empty() || !name.empty(); }

  // That each part can be read, and that the key and the certificate are a pair and not expired.
  // gRPC would only log it.
  absl::Status Validate() const;

  // PEM text. Without `ca`, a daemon's certificate is checked against the system's authorities.
  std::string ca;
  std::string cert;
  std::string key;

  std::string name;  // That a daemon's certificate must have. By default, the host that is dialled.
};

struct Credentials {
  std::string token;
  Tls tls;
};

// Credentials as a user gives them. Each may be empty.
struct CredentialFiles {
  absl::StatusOr<Credentials> Read() const;

  std::string token_file;
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_name;
};

// The token in a file, without a byte-order mark or white space around it.
absl::StatusOr<std::string> ReadToken(const std::string& path);

// The text of a PEM file, which must have what the name says.
absl::StatusOr<std::string> ReadCertificates(const std::string& path);
absl::StatusOr<std::string> ReadPrivateKey(const std::string& path);

}  // namespace gradkv

#endif  // GRADKV_PROTO_CREDENTIALS_H_
