#include "cli/settings/settings.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

constexpr std::string_view kVariablePrefix = "GRADKV_";

// What the clients read, besides the flags for credentials that they share with `serve`.
constexpr std::array kClientSettings = {"address", "job", "connect-timeout"};

// These take items with commas between, and so in a file also an array.
constexpr std::array<std::string_view, 4> kListFlags = {"etcd", "workers", "devices", "gpus"};

constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kAlternatives = {{
    {"insecure", "token-file read-token-file"},
    {"token-file", "insecure"},
    {"tls-ca", "insecure"},
    {"coordinator", "etcd cluster etcd-ca etcd-cert etcd-key"},
    {"etcd", "coordinator"},
    {"socket", "address"},
}};

absl::Status Wrong(const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

Names AllFlags(const Catalog& catalog) {
  Names all;
  for (const auto& [subcommand, flags] : catalog) all.insert(flags.begin(), flags.end());
  return all;
}

Names Subcommands(const Catalog& catalog) {
  Names names;
  for (const auto& [subcommand, flags] : catalog) names.insert(subcommand);
  return names;
}

std::string FlagFor(std::string_view word) { return absl::StrReplaceAll(word, {{"_", "-"}}); }

// For a service NAME, Kubernetes sets NAME_PORT, NAME_SERVICE_HOST, NAME_PORT_7700_TCP and so on.
// GRADKV_ETCD_PORT is two slips from GRADKV_ETCD_CERT.
bool IsFromKubernetes(std::string_view variable) {
  return variable.ends_with("_PORT") || absl::StrContains(variable, "_PORT_") ||
         absl::StrContains(variable, "_SERVICE_");
}

absl::Status CheckKey(const Catalog& catalog, const FileEntry& entry) {
  const std::string flag = FlagFor(entry.key);
  if (flag == "config") return Wrong("a file cannot name another with \"config\"");
  const Names all = AllFlags(catalog);
  const Names& allowed = entry.table.empty() ? all : catalog.at(entry.table);
  if (!allowed.contains(flag)) {
    return Wrong("\"", entry.key, "\" is not a setting", entry.table.empty() ? "" : " of ",
                 entry.table, all.contains(flag) ? "" : Suggestion(flag, allowed));
  }
  if (entry.values.empty()) return Wrong("\"", entry.key, "\" has no value");
  if (entry.values.size() > 1 && std::ranges::find(kListFlags, flag) == kListFlags.end()) {
    return Wrong("\"", entry.key, "\" takes one value; put text in quotes");
  }
  return absl::OkStatus();
}

absl::Status CheckEntries(const Catalog& catalog, std::span<const FileEntry> entries) {
  std::set<std::pair<std::string, std::string>> seen;
  for (const FileEntry& entry : entries) {
    if (!entry.table.empty() && !catalog.contains(entry.table)) {
      return Wrong("[", entry.table, "] is not a subcommand",
                   Suggestion(entry.table, Subcommands(catalog)));
    }
    if (entry.key.empty()) continue;
    if (!seen.emplace(entry.table, FlagFor(entry.key)).second) {
      return Wrong("\"", entry.key, "\" is set twice");
    }
    GRADKV_RETURN_IF_ERROR(CheckKey(catalog, entry));
  }
  return absl::OkStatus();
}

bool NamesFlag(std::string_view message, const std::string& flag) {
  const std::vector<std::string_view> words = absl::StrSplit(message, absl::ByAnyChar(" :,;()"));
  return std::ranges::find(words, "--" + flag) != words.end();
}

}  // namespace

std::string VariableFor(std::string_view flag) {
  return absl::StrCat(kVariablePrefix,
                      absl::AsciiStrToUpper(absl::StrReplaceAll(flag, {{"-", "_"}})));
}

absl::StatusOr<Settings> FromEnvironment(const Catalog& catalog, const std::string& subcommand,
                                         std::span<const std::string> variables) {
  const Names& own = catalog.at(subcommand);
  Names all = AllFlags(catalog);
  all.insert(kClientSettings.begin(), kClientSettings.end());
  Names watched = subcommand == "doctor" ? all : own;
  watched.insert(kClientSettings.begin(), kClientSettings.end());

  Settings settings;
  for (const std::string& variable : variables) {
    const std::pair<std::string, std::string_view> parts =
        absl::StrSplit(variable, absl::MaxSplits('=', 1));
    const std::string& name = parts.first;
    const std::string value(absl::StripSuffix(parts.second, "\r"));  // From a file with CRLF.
    if (!name.starts_with(kVariablePrefix) || value.empty()) continue;
    const std::string flag = FlagFor(absl::AsciiStrToLower(name.substr(kVariablePrefix.size())));
    if (all.contains(flag) && name == VariableFor(flag)) {
      if (own.contains(flag)) settings[flag] = {value, name};
    } else if (const std::optional<std::string> meant = NearMiss(flag, watched);
               meant && !IsFromKubernetes(name)) {
      return Wrong("the variable ", name, " is not a setting; did you mean ", VariableFor(*meant),
                   "?");
    }
  }
  return settings;
}

absl::StatusOr<Settings> FromFile(const Catalog& catalog, const std::string& subcommand,
                                  const std::string& path, std::span<const FileEntry> entries) {
  if (const absl::Status status = CheckEntries(catalog, entries); !status.ok()) {
    return Wrong(path, ": ", status.message());
  }
  Settings settings;
  for (const std::string& table : {std::string(), subcommand}) {
    for (const FileEntry& entry : entries) {
      const std::string flag = FlagFor(entry.key);
      if (entry.table != table || !catalog.at(subcommand).contains(flag)) continue;
      settings[flag] = {absl::StrJoin(entry.values, ","), path};
    }
  }
  return settings;
}

void SetAsideAlternatives(std::string_view flag, Settings& settings) {
  for (const auto& [chosen, others] : kAlternatives) {
    if (chosen != flag) continue;
    for (const std::string_view other : absl::StrSplit(others, ' ')) {
      settings.erase(std::string(other));
    }
  }
}

std::string WithOrigins(std::string_view message, const Settings& settings) {
  std::vector<std::string> origins;
  for (const auto& [flag, setting] : settings) {
    if (NamesFlag(message, flag)) {
      origins.push_back(absl::StrCat("--", flag, " is from ", setting.origin));
    }
  }
  if (origins.empty()) return std::string(message);
  return absl::StrCat(message, " (", absl::StrJoin(origins, "; "), ")");
}

}  // namespace gradkv::cli
