// The command line of every subcommand. CLI11 is slow to compile, so no other file includes it.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cli/bench.h"
#include "cli/drop.h"
#include "cli/launch.h"
#include "cli/plan.h"
#include "cli/plan_flags.h"
#include "cli/serve.h"
#include "cli/status.h"
#include "cli/text.h"
#include "proto/version.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

constexpr int kFailureCode = 1;
constexpr int kUsageCode = 2;

struct Subcommand {
  CLI::App* app;
  std::function<absl::StatusOr<int>()> run;  // Returns the exit code.
};

absl::StatusOr<int> ZeroIfOk(const absl::Status& status) {
  GRADKV_RETURN_IF_ERROR(status);
  return 0;
}

template <typename Target, typename Parse>
CLI::Option* AddParsed(CLI::App& app, const std::string& name, Target& target, Parse parse,
                       const std::string& help) {
  const auto set = [name, &target, parse = std::move(parse)](const std::string& text) {
    const auto value = parse(text);
    if (!value.ok()) throw CLI::ValidationError(name, std::string(value.status().message()));
    target = *value;
  };
  return app.add_option_function<std::string>(name, set, help);
}

CLI::Option* AddInteger(CLI::App& app, const std::string& name, auto& target, int least, int most,
                        const std::string& help) {
  const auto parse = [=](std::string_view text) { return ParseInteger(text, least, most); };
  return AddParsed(app, name, target, parse, help)->type_name("N");
}

void AddChoice(CLI::App& app, const std::string& name, const std::vector<std::string>& choices,
               const std::function<void(const std::string&)>& set, const std::string& help) {
  app.add_option_function<std::string>(name, set,
                                       absl::StrCat(help, " [default: ", choices[0], "]"))
      ->check(CLI::IsMember(choices))
      ->type_name("WORD");
}

void AddFormat(CLI::App& app, bool& json) {
  AddChoice(
      app, "--format", {"text", "json"},
      [&json](const std::string& format) { json = format == "json"; }, "What to print");
}

void AddEndpoint(CLI::App& app, Endpoint& endpoint) {
  endpoint.address = DefaultAddress();
  app.add_option("--address", endpoint.address,
                 absl::StrCat("The daemon, as unix:PATH or HOST:PORT [default: GRADKV_ADDRESS, "
                              "else unix:",
                              DefaultSocketPath(), "]"))
      ->type_name("ADDRESS");
  app.add_option("--token-file", endpoint.token_file, "A file with the daemon's token, for TCP")
      ->envname("GRADKV_TOKEN_FILE")
      ->type_name("FILE");
}

void AddDaemonFlags(CLI::App& app, DaemonArguments& arguments) {
  for (const DaemonFlag& flag : DaemonFlags()) {
    const auto set = [&arguments, name = flag.name](const std::string& value) {
      arguments[name] = value;
    };
    CLI::Option* option = flag.value_name.empty()
                              ? app.add_flag_callback(
                                    flag.name, [set] { set(""); }, flag.help)
                              : app.add_option_function<std::string>(flag.name, set, flag.help);
    option->type_name(flag.value_name)->group("DAEMON OPTIONS");
  }
}

Subcommand AddServe(CLI::App& program) {
  CLI::App* app = program.add_subcommand("serve", "Run this host's daemon");
  app->footer(
      "SIGINT stops the daemon at once; SIGTERM, when its elastic jobs have handed over at their "
      "next step; SIGUSR1, as soon as no job needs it. A SIZE is bytes, or a number with KiB, MiB "
      "or GiB.");
  auto arguments = std::make_shared<DaemonArguments>();
  AddDaemonFlags(*app, *arguments);
  return {app, [arguments] { return ZeroIfOk(Serve(*arguments)); }};
}

Subcommand AddLaunch(CLI::App& program, const std::vector<std::string>& command) {
  CLI::App* app =
      program.add_subcommand("launch", "Run a command as a job's workers, with daemons");
  app->usage(
      "A trial cluster on this machine:\n"
      "  gradkv launch [--hosts N] --workers N [OPTIONS] -- COMMAND...\n"
      "This host's part of a real one:\n"
      "  gradkv launch (--coordinator ADDR:PORT | --etcd URLS) --token-file FILE --workers N\n"
      "      (--hosts N --host-rank N | --world-size N --first-rank N | --elastic)\n"
      "      [OPTIONS] -- COMMAND...");
  auto options = std::make_shared<LaunchOptions>(LaunchOptions{.command = command});
  LayoutFlags& layout = options->layout;
  app->add_option("--workers", layout.workers,
                  "Workers on each host, or a list with a number for each, such as 3,1,0")
      ->type_name("N")
      ->required();
  AddInteger(*app, "--hosts", layout.hosts, 1, kMostRanks,
             "Hosts in the cluster [default: as many as --workers lists]");
  AddInteger(*app, "--host-rank", layout.host_rank, 0, kMostRanks - 1,
             "This host's place among them, from 0");
  AddInteger(*app, "--world-size", layout.world_size, 1, kMostRanks,
             "For unequal hosts: the workers on all hosts");
  AddInteger(*app, "--first-rank", layout.first_rank, 0, kMostRanks - 1,
             "For unequal hosts: the rank of this host's first worker");
  app->add_option("--job", options->job,
                  "The job's name [default: default; with --elastic, trial on this machine and "
                  "none in a cluster]")
      ->envname("GRADKV_JOB")
      ->type_name("NAME");
  CLI::Option* elastic = app->add_flag(
      "--elastic", options->elastic,
      "For an elastic job: restart a worker or daemon that fails, while the others go on");
  AddInteger(*app, "--max-restarts", options->max_restarts, 0, 1'000'000,
             absl::StrCat("How often each one is restarted [default: ", options->max_restarts, "]"))
      ->needs(elastic);
  AddDaemonFlags(*app, options->daemon);
  app->remove_option(app->get_option("--socket"));
  return {app, [options] { return Launch(*options); }};
}

Subcommand AddPlan(CLI::App& program) {
  CLI::App* app = program.add_subcommand("plan", "Plan and prove the best trees for a machine");
  auto options = std::make_shared<PlanOptions>();
  app->add_option_function<std::string>(
         "FILE", [options](const std::string& file) { options->file = file; },
         "The output of `nvidia-smi topo -m`, NCCL's XML or a link matrix; - is standard input "
         "[default: this machine]")
      ->type_name("");
  AddParsed(*app, "--gpus", options->gpus, ParseGpuList,
            "Only these, such as 0,1,4 or 0-3 [default: all]")
      ->type_name("LIST");
  for (const OverrideFlag& flag : OverrideFlags()) {
    const auto parse = [&flag, options](std::string_view text) {
      return flag.add(text, options->overrides);
    };
    AddParsed(*app, flag.name, options->overrides, parse, flag.help)->type_name(flag.value_name);
  }
  AddChoice(
      *app, "--format", {"text", "json", "dot"},
      [options](const std::string& format) { options->format = format; }, "What to print");
  return {app, [options] { return ZeroIfOk(PrintPlan(*options)); }};
}

Subcommand AddStatus(CLI::App& program) {
  CLI::App* app = program.add_subcommand("status", "Show a daemon's cluster and jobs");
  auto endpoint = std::make_shared<Endpoint>();
  auto json = std::make_shared<bool>();
  AddEndpoint(*app, *endpoint);
  AddFormat(*app, *json);
  return {app, [endpoint, json] { return ZeroIfOk(PrintStatus(*endpoint, *json)); }};
}

Subcommand AddDrop(CLI::App& program) {
  CLI::App* app = program.add_subcommand("drop", "Free a job that has no workers, on every daemon");
  auto endpoint = std::make_shared<Endpoint>();
  auto job = std::make_shared<std::string>();
  app->add_option("JOB", *job, "The job's name")->type_name("")->required();
  AddEndpoint(*app, *endpoint);
  return {app, [endpoint, job] { return ZeroIfOk(Drop(*endpoint, *job)); }};
}

void AddDType(CLI::App& app, DType& dtype) {
  std::vector<std::string> names(kAllDTypes.size());
  std::ranges::transform(kAllDTypes, names.begin(), [](DType each) { return Name(each); });
  const auto set = [&dtype, names](const std::string& name) {
    dtype = kAllDTypes[std::ranges::find(names, name) - names.begin()];
  };
  AddChoice(app, "--dtype", names, set, "The elements' type");
}

Subcommand AddBench(CLI::App& program) {
  CLI::App* app =
      program.add_subcommand("bench", "Time and check all-reduce over a range of sizes");
  app->footer(
      "Run it as the workers of a job, under `gradkv launch` or any launcher that sets RANK. With "
      "no RANK, or with --hosts or --workers, it launches a trial cluster of its own.");
  auto options = std::make_shared<BenchOptions>();
  AddParsed(*app, "--min-size", options->min_size, ParseBytes, "The first size [default: 1KiB]")
      ->type_name("SIZE");
  AddParsed(*app, "--max-size", options->max_size, ParseBytes, "The largest size [default: 64MiB]")
      ->type_name("SIZE");
  AddInteger(*app, "--factor", options->factor, 2, 1024,
             absl::StrCat("From one size to the next [default: ", options->factor, "]"));
  AddInteger(*app, "--iterations", options->iterations, 1, 1'000'000,
             absl::StrCat("Timed rounds of each size [default: ", options->iterations, "]"));
  AddInteger(*app, "--warmup", options->warmup, 0, 1'000'000,
             absl::StrCat("Untimed rounds before them [default: ", options->warmup, "]"));
  AddDType(*app, options->dtype);
  AddChoice(
      *app, "--buffers", {"shared", "ordinary"},
      [options](const std::string& buffers) { options->buffers = buffers; },
      "Memory from Empty(), or the worker's own");
  AddFormat(*app, options->json);
  AddInteger(*app, "--hosts", options->hosts, 1, kMostRanks, "The trial's hosts [default: 2]");
  app->add_option("--workers", options->workers, "Workers on each, or a list [default: 2]")
      ->type_name("N");
  return {app, [options] { return Bench(*options); }};
}

int Complain(int exit_code, std::string_view message) {
  std::cerr << absl::StrCat("gradkv: ", Printable(message), "\n");
  return exit_code;
}

// Cuts off what follows `launch ... --`. CLI11 would read a word such as "[a,b]" in it as a list.
std::vector<std::string> TakeCommand(std::vector<std::string>& words) {
  const auto dashes = std::ranges::find(words, "--");
  if (dashes == words.end() || words.front() != "launch") return {};
  std::vector<std::string> command(dashes + 1, words.end());
  words.erase(dashes, words.end());
  return command;
}

int Main(std::vector<std::string> words) {
  CLI::App program("A parameter server for data-parallel training.", "gradkv");
  program.require_subcommand(0, 1);
  program.set_version_flag(
      "--version",
      absl::StrCat("gradkv ", kVersion, " (protocol ", kOldestProtocol, "-", kProtocol, ")"),
      "Print the release and the versions of the protocol that it speaks");
  program.get_formatter()->right_column_width(70);
  const std::vector<Subcommand> subcommands = {
      AddServe(program), AddLaunch(program, TakeCommand(words)),
      AddPlan(program),  AddStatus(program),
      AddDrop(program),  AddBench(program)};
  const auto chosen = [&subcommands] {
    return std::ranges::find_if(subcommands, [](const auto& each) { return each.app->parsed(); });
  };
  try {
    std::ranges::reverse(words);  // As CLI11 takes them.
    program.parse(words);
  } catch (const CLI::Success& help) {
    return program.exit(help);
  } catch (const CLI::ParseError& error) {
    const std::string name = chosen() == subcommands.end() ? "" : chosen()->app->get_name() + " ";
    const bool stray = name == "launch " && error.get_name() == "ExtrasError";
    return Complain(kUsageCode,
                    absl::StrCat(error.what(), stray ? "; the command goes after --" : "",
                                 " (see `gradkv ", name, "--help`)"));
  }
  if (chosen() == subcommands.end()) {
    std::cerr << program.help();
    return kUsageCode;
  }
  const absl::StatusOr<int> exit_code = chosen()->run();
  if (!exit_code.ok()) return Complain(kFailureCode, exit_code.status().message());
  if (!std::cout.flush()) return Complain(kFailureCode, "cannot write to standard output");
  return *exit_code;
}

}  // namespace
}  // namespace gradkv::cli

int main(int argc, char** argv) { return gradkv::cli::Main({argv + 1, argv + argc}); }
