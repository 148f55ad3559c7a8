#include "cli/daemon_flags.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/plan_flags.h"
#include "cli/text.h"
#include "tensor/status_macros.h"
#include "topology/live/discover.h"
#include "topology/read/read.h"

namespace gradkv::cli {
namespace {

constexpr std::array<std::string_view, 5> kLogLevels = {"debug", "info", "warn", "error", "off"};

// Sets a field of Config to what `parse` makes of the flag's value.
template <typename Field, typename Parse>
auto Into(Field Config::* field, Parse parse) {
  return [=](const std::string& value, DaemonSettings& settings) -> absl::Status {
    GRADKV_ASSIGN_OR_RETURN(settings.config.*field, parse(value));
    return absl::OkStatus();
  };
}

template <typename Field, typename Parse>
auto Into(Field EtcdConfig::* field, Parse parse) {
  return [=](const std::string& value, DaemonSettings& settings) -> absl::Status {
    GRADKV_ASSIGN_OR_RETURN(settings.config.etcd.*field, parse(value));
    return absl::OkStatus();
  };
}

template <typename Parse>
auto Into(std::string Tls::* field, Parse parse) {
  return [=](const std::string& value, DaemonSettings& settings) -> absl::Status {
    GRADKV_ASSIGN_OR_RETURN(settings.config.tls.*field, parse(value));
    return absl::OkStatus();
  };
}

absl::StatusOr<std::string> AsTyped(const std::string& text) { return text; }

absl::StatusOr<std::string> ParseName(const std::string& text) {
  if (text.empty()) return absl::InvalidArgumentError("it is empty");
  return text;
}

absl::StatusOr<std::string> ParseSocket(const std::string& text) {
  GRADKV_ASSIGN_OR_RETURN(const Address address,
                          Address::Parse(text.starts_with("unix:") ? text : "unix:" + text));
  return address.path;
}

absl::StatusOr<int> ParseThreads(const std::string& text) {
  return ParseInteger(text, 1, kMostThreads);
}

absl::StatusOr<int> ParseLimit(const std::string& text) {
  return ParseInteger(text, 1, 1'000'000'000);
}

absl::StatusOr<std::string> ParseFolder(const std::string& text) {
  std::error_code error;
  std::filesystem::create_directories(text, error);
  if (!error) return std::filesystem::absolute(text).string();
  return absl::InvalidArgumentError(
      absl::StrCat("cannot make the folder \"", text, "\": ", error.message()));
}

absl::StatusOr<LocalReduce> ParseLocalReduce(const std::string& text) {
  if (text == "tree") return LocalReduce::kTree;
  if (text == "nccl") return LocalReduce::kNccl;
  if (text == "auto") return LocalReduce::kAuto;
  return absl::InvalidArgumentError(absl::StrCat("\"", text, "\" is not tree, nccl or auto"));
}

absl::StatusOr<bool> SwitchOn(const std::string& /*text*/) { return true; }

absl::Status SetLogLevel(const std::string& level, DaemonSettings& settings) {
  // The log itself writes "warning".
  if (level != "warning" && std::ranges::find(kLogLevels, level) == kLogLevels.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", level, "\" is not one of ", absl::StrJoin(kLogLevels, ", ")));
  }
  settings.log.level = level;
  return absl::OkStatus();
}

absl::Status SetLogFormat(const std::string& format, DaemonSettings& settings) {
  settings.log.json = format == "json";
  if (settings.log.json || format == "text") return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("\"", format, "\" is not text or json"));
}

absl::Status SetTopology(const std::string& file, DaemonSettings& settings) {
  GRADKV_ASSIGN_OR_RETURN(settings.hardware,
                          file == "auto" ? DiscoverThisMachine() : ReadTopology(file));
  return absl::OkStatus();
}

DaemonFlag ToDaemonFlag(const OverrideFlag& flag) {
  return {flag.name, flag.value_name, absl::StrCat("With --topology: ", flag.help),
          [&flag](const std::string& value, DaemonSettings& settings) -> absl::Status {
            if (!settings.hardware) return absl::InvalidArgumentError("it needs --topology");
            GRADKV_ASSIGN_OR_RETURN(settings.overrides, flag.add(value, settings.overrides));
            return absl::OkStatus();
          }};
}

std::string Default(std::string_view help, const auto& value) {
  return absl::StrCat(help, " [default: ", value, "]");
}

// Where the daemon is, and who may call it.
std::vector<DaemonFlag> ConnectionFlags(const Config& defaults) {
  return {
      {"--socket", "PATH", Default("The Unix socket for this host's workers", defaults.socket),
       Into(&Config::socket, ParseSocket)},
      {"--listen", "ADDR:PORT",
       Default("The TCP address for other daemons and remote clients; port 0 takes any",
               "no TCP; with --coordinator its address if that is this host's and free, "
               "else any port; with --etcd any port"),
       Into(&Config::listen, Address::Parse)},
      {"--advertise", "ADDR:PORT",
       Default("Where other daemons reach this one", "from --listen, --coordinator and --etcd"),
       Into(&Config::advertise, Address::Parse)},
      {"--coordinator", "ADDR:PORT", "The daemon through which all daemons find each other",
       Into(&Config::coordinator, Address::Parse)},
      {"--etcd", "URLS",
       "In place of a coordinator, etcd's members: http://HOST:PORT, https://HOST:PORT or "
       "HOST:PORT, with commas between",
       Into(&EtcdConfig::urls, EtcdUrl::ParseList)},
      {"--cluster", "NAME",
       Default("With --etcd: a daemon sees only those with the same name", kDefaultCluster),
       Into(&EtcdConfig::cluster, AsTyped)},
      {"--etcd-ca", "FILE",
       Default("The PEM certificates by which etcd's own is checked", "the system's"),
       Into(&EtcdConfig::ca, ReadCertificates)},
      {"--etcd-cert", "FILE", "A PEM certificate for an etcd that demands one",
       Into(&EtcdConfig::cert, ReadCertificates)},
      {"--etcd-key", "FILE", "That certificate's private key, in PEM and not encrypted",
       Into(&EtcdConfig::key, ReadPrivateKey)},
      {"--token-file", "FILE", "A file with the secret that every TCP caller must show",
       Into(&Config::token, ReadToken)},
      {"--read-token-file", "FILE", "A file with a second secret, whose holders can only read",
       Into(&Config::read_token, ReadToken)},
      {"--tls-cert", "FILE", "This daemon's PEM certificate, for TLS with clients and daemons",
       Into(&Tls::cert, ReadCertificates)},
      {"--tls-key", "FILE", "That certificate's private key, in PEM and not encrypted",
       Into(&Tls::key, ReadPrivateKey)},
      {"--tls-ca", "FILE",
       Default("The PEM certificates by which other daemons' are checked; with no token, every "
               "caller needs a certificate that they signed",
               "the system's, for other daemons"),
       Into(&Tls::ca, ReadCertificates)},
      {"--tls-name", "NAME",
       Default("The name that other daemons' certificates must have", "the host that is dialled"),
       Into(&Tls::name, ParseName)},
      {"--insecure", "", "Serve TCP with neither a token nor mutual TLS",
       Into(&Config::insecure, SwitchOn)},
  };
}

std::vector<DaemonFlag> WorkFlags(const Config& defaults) {
  return {
      {"--never-help", "", "Take part only in jobs that have workers on this daemon",
       Into(&Config::never_help, SwitchOn)},
      {"--nic-speed", "SPEED",
       Default("This host's network speed, such as 400mbit or 10Gbps; a faster host sums more",
               "that of the fastest daemon"),
       Into(&Config::nic_bits_per_second, ParseBitsPerSecond)},
      {"--topology", "FILE",
       Default("The GPUs and links that trees are planned for, as in `gradkv plan`; `auto` reads "
               "this machine at once",
               "this machine, when a worker first asks for device memory"),
       SetTopology},
      {"--devices", "LIST",
       "With --topology: CUDA's number for each of its GPUs; 0,0,0,0 puts four on one card",
       Into(&Config::devices, ParseGpuList)},
      {"--local-reduce", "WORD",
       Default("What adds this host's device tensors: tree, nccl, or auto for the faster", "tree"),
       Into(&Config::local_reduce, ParseLocalReduce)},
      {"--data-dir", "DIR", "The folder under which checkpoints are saved; without it, none are",
       Into(&Config::data_dir, ParseFolder)},
      {"--memory-limit", "SIZE",
       Default("The most memory that jobs may reserve", FormatBytes(defaults.memory_limit)),
       Into(&Config::memory_limit, ParseBytes)},
      {"--max-tensor-size", "SIZE", Default("The largest tensor", "the memory limit"),
       Into(&Config::max_tensor_size, ParseBytes)},
      {"--max-keys", "N", Default("The most keys in one job", defaults.max_keys),
       Into(&Config::max_keys, ParseLimit)},
      {"--max-jobs", "N", Default("The most jobs on this daemon", defaults.max_jobs),
       Into(&Config::max_jobs, ParseLimit)},
      {"--max-connections", "N", Default("The most clients at once", defaults.max_connections),
       Into(&Config::max_connections, ParseLimit)},
      {"--chunk-size", "SIZE",
       Default("The piece of a tensor that moves as a unit", FormatBytes(defaults.chunk_size)),
       Into(&Config::chunk_size, ParseBytes)},
      {"--threads", "N", Default("Threads that add and convert tensors", defaults.threads),
       Into(&Config::threads, ParseThreads)},
      {"--liveness-timeout", "SECONDS",
       Default("A process that is silent for this long is lost",
               absl::ToDoubleSeconds(defaults.liveness_timeout)),
       Into(&Config::liveness_timeout, ParseSeconds)},
      {"--progress-timeout", "SECONDS",
       Default("How long a round waits for a live worker",
               absl::ToDoubleSeconds(defaults.progress_timeout)),
       Into(&Config::progress_timeout, ParseSeconds)},
      {"--log-level", "LEVEL", Default(absl::StrJoin(kLogLevels, ", "), "info; under launch, warn"),
       SetLogLevel},
      {"--log-format", "WORD", Default("text, or json for an object on each line", "text"),
       SetLogFormat},
      {"--metrics", "ADDR:PORT", "Serve Prometheus metrics over HTTP there; port 0 takes any",
       Into(&Config::metrics, Address::Parse)},
      {"--trace-dir", "DIR", "The folder for a trace of all calls, which Perfetto opens",
       Into(&Config::trace_dir, ParseFolder)},
  };
}

}  // namespace

std::vector<DaemonFlag> DaemonFlags() {
  const Config defaults;
  std::vector<DaemonFlag> flags = ConnectionFlags(defaults);
  for (DaemonFlag& flag : WorkFlags(defaults)) flags.push_back(std::move(flag));
  for (const OverrideFlag& flag : OverrideFlags()) flags.push_back(ToDaemonFlag(flag));
  return flags;
}

absl::StatusOr<DaemonSettings> ParseDaemonArguments(const DaemonArguments& arguments) {
  DaemonSettings settings;
  for (const DaemonFlag& flag : DaemonFlags()) {
    const auto given = arguments.find(flag.name);
    if (given == arguments.end()) continue;
    if (const absl::Status status = flag.apply(given->second, settings); !status.ok()) {
      return absl::Status(status.code(), absl::StrCat(flag.name, ": ", status.message()));
    }
  }
  if (settings.hardware)
    settings.config.topology = BuildMachine(*settings.hardware, settings.overrides);
  return settings;
}

std::vector<std::string> ToWords(const DaemonArguments& arguments) {
  std::vector<std::string> words;
  words.reserve(arguments.size());
  for (const auto& [name, value] : arguments) {
    words.push_back(value.empty() ? name : absl::StrCat(name, "=", value));
  }
  return words;
}

}  // namespace gradkv::cli
