#include "client/settings.h"

#include <cstdlib>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/arguments.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

constexpr absl::Duration kDefaultTimeout = absl::Seconds(60);

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string OptionOrVariable(const std::string& option, const char* variable) {
  return option.empty() ? Variable(variable) : option;
}

absl::Status Refuse(std::string_view source, std::string_view text, std::string_view wanted) {
  return absl::InvalidArgumentError(
      absl::StrCat(source, " is \"", absl::CHexEscape(text), "\", but must be ", wanted));
}

struct Number {
  std::optional<int> value;
  std::string source;  // The option or variable that gave it.

  std::string ToString() const { return absl::StrCat(source, "=", value.value_or(0)); }
};

absl::StatusOr<Number> ReadNumber(const char* option_name, std::optional<int> option,
                                  std::initializer_list<const char*> variables, int least) {
  std::string source = option_name;
  std::string text = option ? absl::StrCat(*option) : "";
  for (const char* variable : variables) {
    if (!text.empty()) break;
    source = variable;
    text = Variable(variable);
  }
  if (text.empty()) return Number{};
  int value = 0;
  if (!absl::SimpleAtoi(text, &value) || value < least) {
    return Refuse(source, text, absl::StrCat("a whole number from ", least));
  }
  return Number{value, source};
}

// A launcher's local rank counts the GPUs that the process sees, and the daemon counts the host's.
std::optional<int> ThroughGpuMask(std::optional<int> local_rank) {
  const std::string mask = Variable("CUDA_VISIBLE_DEVICES");
  std::vector<int> gpus;
  for (const std::string_view entry : absl::StrSplit(mask, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(entry, &gpus.emplace_back()) || gpus.back() < 0) return local_rank;
  }
  if (gpus.empty()) return local_rank;
  return gpus[local_rank.value_or(0) % gpus.size()];
}

absl::Status ResolveRanks(const ConnectOptions& options, Settings& settings) {
  if (options.reader) {
    if (!options.rank && !options.world_size) return absl::OkStatus();
    return absl::InvalidArgumentError("a reader has no rank and no world size");
  }
  Number rank;
  Number world;
  if (!options.elastic) {
    GRADKV_ASSIGN_OR_RETURN(rank, ReadNumber("rank", options.rank, {"RANK", "SLURM_PROCID"}, 0));
    GRADKV_ASSIGN_OR_RETURN(
        world, ReadNumber("world_size", options.world_size, {"WORLD_SIZE", "SLURM_NTASKS"}, 1));
  }
  GRADKV_ASSIGN_OR_RETURN(const Number local, ReadNumber("local_rank", options.local_rank,
                                                         {"LOCAL_RANK", "SLURM_LOCALID"}, 0));
  settings.rank = rank.value.value_or(0);
  settings.world_size = world.value.value_or(1);
  settings.local_rank = options.local_rank ? local.value : ThroughGpuMask(local.value);
  if (rank.value && !world.value) {
    return absl::InvalidArgumentError(
        absl::StrCat(rank.ToString(), " needs a world size; set WORLD_SIZE or world_size"));
  }
  if (!rank.value && settings.world_size > 1) {
    return absl::InvalidArgumentError(
        absl::StrCat(world.ToString(), " needs a rank; set RANK or rank"));
  }
  if (settings.rank >= settings.world_size) {
    return absl::InvalidArgumentError(
        absl::StrCat(rank.ToString(), " must be below ", world.ToString(), "; ranks start at 0"));
  }
  return absl::OkStatus();
}

// `settings.job` is as it was given, so it may be empty.
absl::Status ResolveElastic(const ConnectOptions& options, Settings& settings) {
  if (!options.elastic) {
    if (options.min_workers == 1 && options.checkpoint.empty() && !options.every) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError("min_workers, checkpoint and every need `elastic`");
  }
  if (settings.job.empty()) {
    return absl::InvalidArgumentError("an elastic job must be named; set GRADKV_JOB or job");
  }
  if (options.reader) {
    return absl::InvalidArgumentError("a reader needs no `elastic`, whatever job it reads");
  }
  if (options.keep) {
    return absl::InvalidArgumentError("an elastic job cannot be kept; give it a checkpoint");
  }
  if (options.min_workers < 1) {
    return Refuse("min_workers", absl::StrCat(options.min_workers), "a whole number from 1");
  }
  if (options.every && *options.every < 1) {
    return Refuse("every", absl::StrCat(*options.every), "a whole number from 1");
  }
  if (options.every && options.checkpoint.empty()) {
    return absl::InvalidArgumentError("every needs checkpoint, the folder to write to");
  }
  settings.elastic = true;
  settings.min_workers = options.min_workers;
  settings.checkpoint = options.checkpoint;
  settings.every = options.every.value_or(0);
  return CheckUtf8("the checkpoint's folder", options.checkpoint);
}

absl::StatusOr<Credentials> ReadCredentials(const ConnectOptions& options) {
  const CredentialFiles files = {
      .token_file = OptionOrVariable(options.token_file, "GRADKV_TOKEN_FILE"),
      .tls_ca = OptionOrVariable(options.tls_ca, "GRADKV_TLS_CA"),
      .tls_cert = OptionOrVariable(options.tls_cert, "GRADKV_TLS_CERT"),
      .tls_key = OptionOrVariable(options.tls_key, "GRADKV_TLS_KEY"),
      .tls_name = OptionOrVariable(options.tls_name, "GRADKV_TLS_NAME"),
  };
  return files.Read();
}

absl::StatusOr<absl::Duration> ResolveTimeout(std::optional<absl::Duration> option) {
  GRADKV_RETURN_IF_ERROR(CheckTimeout(option));
  if (option) return *option;
  constexpr char kVariable[] = "GRADKV_CONNECT_TIMEOUT";
  const std::string text = Variable(kVariable);
  if (text.empty()) return kDefaultTimeout;
  if (double seconds = 0; absl::SimpleAtod(text, &seconds) && seconds > 0) {
    return absl::Seconds(seconds);
  }
  return Refuse(kVariable, text, "a number of seconds above 0");
}

}  // namespace

absl::StatusOr<Settings> Settings::Resolve(const ConnectOptions& options) {
  Settings settings{.keep = options.keep};
  GRADKV_ASSIGN_OR_RETURN(
      settings.address,
      Address::Parse(options.address.empty() ? DefaultAddress() : options.address));
  if (!settings.address.is_unix()) {
    GRADKV_ASSIGN_OR_RETURN(settings.credentials, ReadCredentials(options));
  }
  settings.job = OptionOrVariable(options.job, "GRADKV_JOB");
  GRADKV_RETURN_IF_ERROR(ResolveElastic(options, settings));
  if (settings.job.empty()) settings.job = "default";
  GRADKV_RETURN_IF_ERROR(WithContext(Describe("join", settings.job), CheckName(settings.job)));
  GRADKV_RETURN_IF_ERROR(ResolveRanks(options, settings));
  GRADKV_ASSIGN_OR_RETURN(settings.timeout, ResolveTimeout(options.timeout));
  return settings;
}

}  // namespace gradkv::client
