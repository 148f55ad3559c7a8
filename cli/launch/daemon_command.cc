#include "cli/launch/daemon_command.h"

#include <string_view>

#include "absl/strings/strip.h"
#include "cli/settings/settings.h"
#include "proto/address.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {

std::string ValueOf(const DaemonArguments& arguments, const std::string& flag) {
  const auto given = arguments.find(flag);
  return given == arguments.end() ? "" : given->second;
}

bool JoinsCluster(const DaemonArguments& arguments) {
  return arguments.contains("--coordinator") || arguments.contains("--etcd");
}

CredentialFiles CredentialsIn(const DaemonArguments& arguments) {
  return {.token_file = ValueOf(arguments, "--token-file"),
          .tls_ca = ValueOf(arguments, "--tls-ca"),
          .tls_cert = ValueOf(arguments, "--tls-cert"),
          .tls_key = ValueOf(arguments, "--tls-key"),
          .tls_name = ValueOf(arguments, "--tls-name")};
}

absl::Status CheckDaemonArguments(const DaemonArguments& arguments, size_t hosts) {
  if (ValueOf(arguments, "--topology") == "-") {
    return absl::InvalidArgumentError("--topology: standard input goes to a worker; give a file");
  }
  if (!JoinsCluster(arguments) &&
      (arguments.contains("--listen") || arguments.contains("--advertise"))) {
    return absl::InvalidArgumentError(
        "--listen and --advertise need --coordinator or --etcd; a trial cluster stays on loopback");
  }
  GRADKV_ASSIGN_OR_RETURN(DaemonSettings settings,
                          ParseDaemonArguments(WithLaunchDefaults(arguments, hosts)));
  Config& config = settings.config;
  if (LacksToken(arguments, hosts)) {
    if (config.metrics && config.read_token.empty()) {
      return absl::InvalidArgumentError(
          "--metrics needs --token-file or --read-token-file for its password, or --insecure");
    }
    config.token = "the one that the launch will make";
  }
  if (config.metrics && config.metrics->port + hosts > 65536) {
    return absl::InvalidArgumentError("--metrics needs a port for each host, up to 65535");
  }
  return config.Validate();
}

DaemonArguments WithLaunchDefaults(DaemonArguments arguments, size_t hosts) {
  arguments.try_emplace("--log-level", "warn");
  if (hosts > 1) arguments["--listen"] = "127.0.0.1:0";
  // Another job must not come to need a daemon that goes with this launch.
  if (JoinsCluster(arguments)) arguments["--never-help"] = "";
  return arguments;
}

bool LacksToken(const DaemonArguments& arguments, size_t hosts) {
  const bool mutual_tls = arguments.contains("--tls-cert") && arguments.contains("--tls-ca");
  return hosts > 1 && !mutual_tls && !arguments.contains("--token-file") &&
         !arguments.contains("--insecure");
}

absl::StatusOr<Command> DaemonCommand(DaemonArguments arguments, size_t host,
                                      const std::string& socket) {
  arguments["--socket"] = socket;
  if (const auto metrics = arguments.find("--metrics"); metrics != arguments.end()) {
    GRADKV_ASSIGN_OR_RETURN(Address address, Address::Parse(metrics->second));
    if (address.port != 0) address.port += static_cast<int>(host);
    metrics->second = address.ToString();
  }
  GRADKV_ASSIGN_OR_RETURN(const std::string program, ThisProgram());
  Command command{.words = ToWords(arguments)};
  command.words.insert(command.words.begin(), {program, "serve"});
  // The launch has weighed these already. A daemon would bring back what it has set aside.
  command.environment[VariableFor("config")] = "";
  for (const DaemonFlag& flag : DaemonFlags()) {
    command.environment[VariableFor(absl::StripPrefix(flag.name, "--"))] = "";
  }
  return command;
}

}  // namespace gradkv::cli
