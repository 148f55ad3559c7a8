#include "proto/credentials.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/read_file.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr size_t kLongestPemFile = size_t{4} << 20;

absl::Status Invalid(const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

// `kind` is how the name in a block's first and last line ends.
absl::StatusOr<std::string> ReadPem(const std::string& path, std::string_view kind) {
  if (absl::StrContains(path, "-----BEGIN")) {
    return Invalid("a TLS setting must be the path of a file, not what is in it");
  }
  GRADKV_ASSIGN_OR_RETURN(std::string text, ReadAtMost(kLongestPemFile + 1, path, path));
  if (text.size() > kLongestPemFile) {
    return Invalid(path, " has over ", kLongestPemFile >> 20, " MiB, too much for a PEM file");
  }
  const std::string mark = absl::StrCat(" ", kind, "-----");
  if (text.find(mark) == text.rfind(mark)) {
    return Invalid(path, " has no whole ", absl::AsciiStrToLower(kind), " in PEM format");
  }
  return text;
}

// Null if the text does not begin with what `read` reads.
template <typename Object>
auto ParsePem(const std::string& text, Object* (*read)(BIO*, Object**, pem_password_cb*, void*),
              void (*free)(Object*)) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> source(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  return std::unique_ptr<Object, decltype(free)>(read(source.get(), nullptr, nullptr, nullptr),
                                                 free);
}

}  // namespace

absl::Status Tls::Validate() const {
  // This is gradkv's first use of OpenSSL. By default that frees its state when the process exits,
  // while gRPC's threads may still be closing a connection.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  const absl::Cleanup forget = [] { ERR_clear_error(); };  // gRPC would find them on this thread.
  if (!ca.empty() && !ParsePem(ca, PEM_read_bio_X509, X509_free)) {
    return Invalid("the TLS authority's certificate is damaged");
  }
  if (cert.empty() != key.empty()) {
    return Invalid(key.empty() ? "a TLS certificate needs its key"
                               : "a TLS key needs its certificate");
  }
  if (cert.empty()) return absl::OkStatus();
  const auto certificate = ParsePem(cert, PEM_read_bio_X509, X509_free);
  const auto secret = ParsePem(key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!certificate || !secret)
    return Invalid("the TLS ", secret ? "certificate" : "key", " is damaged");
  if (X509_check_private_key(certificate.get(), secret.get()) != 1) {
    return Invalid("the TLS key is not the certificate's");
  }
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) < 0) {
    return Invalid("the TLS certificate has expired");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  constexpr size_t kLongest = 1024;
  const bool like_a_token = path.size() >= 16 && path.find_first_of("./") == std::string::npos;
  const std::string name =
      "the token file " + (like_a_token ? "(give its path, not the token itself)" : path);
  GRADKV_ASSIGN_OR_RETURN(const std::string text, ReadAtMost(2 * kLongest, path, name));
  const std::string_view token =
      absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  if (token.empty() || token.size() > kLongest ||
      !std::ranges::all_of(token, absl::ascii_isprint)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the token file ", path, " must hold one line of 1 to ", kLongest, " ASCII characters"));
  }
  return std::string(token);
}

absl::StatusOr<std::string> ReadCertificates(const std::string& path) {
  return ReadPem(path, "CERTIFICATE");
}

absl::StatusOr<std::string> ReadPrivateKey(const std::string& path) {
  GRADKV_ASSIGN_OR_RETURN(std::string text, ReadPem(path, "PRIVATE KEY"));
  if (absl::StrContains(text, "ENCRYPTED")) {
    return Invalid(path, " is encrypted; `openssl pkey` writes a copy that is not");
  }
  return text;
}

absl::StatusOr<Credentials> CredentialFiles::Read() const {
  Credentials credentials{.tls = {.name = tls_name}};
  if (!token_file.empty()) {
    GRADKV_ASSIGN_OR_RETURN(credentials.token, ReadToken(token_file));
  }
  if (!tls_ca.empty()) {
    GRADKV_ASSIGN_OR_RETURN(credentials.tls.ca, ReadCertificates(tls_ca));
  }
  if (!tls_cert.empty()) {
    GRADKV_ASSIGN_OR_RETURN(credentials.tls.cert, ReadCertificates(tls_cert));
  }
  if (!tls_key.empty()) {
    GRADKV_ASSIGN_OR_RETURN(credentials.tls.key, ReadPrivateKey(tls_key));
  }
  GRADKV_RETURN_IF_ERROR(credentials.tls.Validate());
  return credentials;
}

}  // namespace gradkv
