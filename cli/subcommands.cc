#include "cli/subcommands.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "cli/bench.h"
#include "cli/doctor.h"
#include "cli/drop.h"
#include "cli/launch.h"
#include "cli/plan.h"
#include "cli/plan_flags.h"
#include "cli/serve.h"
#include "cli/status.h"
#include "cli/text.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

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

// Returns the flags.
std::vector<CLI::Option*> AddEndpoint(CLI::App& app, Endpoint& endpoint) {
  const auto as_socket = [](std::string_view path) {
    return absl::StatusOr<std::string>(absl::StrCat("unix:", absl::StripPrefix(path, "unix:")));
  };
  const auto add = [&app](const char* name, const char* value_name, std::string& target,
                          const char* help) {
    return app.add_option(name, target, help)->type_name(value_name);
  };
  endpoint.address = "unix:" + DefaultSocketPath();
  CredentialFiles& files = endpoint.credentials;
  // CLI11 takes them in this order, so --address wins over --socket.
  std::vector<CLI::Option*> flags = {
      AddParsed(app, "--socket", endpoint.address, as_socket,
                absl::StrCat("The daemon's --socket [default: ", DefaultSocketPath(), "]"))
          ->type_name("PATH"),
      add("--address", "ADDRESS", endpoint.address, "In its place: unix:PATH or HOST:PORT"),
      add("--token-file", "FILE", files.token_file, "For TCP: a file with the daemon's token"),
      add("--tls-ca", "FILE", files.tls_ca,
          "For TLS: the PEM certificates by which the daemon's is checked [default: the system's]"),
      add("--tls-cert", "FILE", files.tls_cert, "For mutual TLS: a PEM certificate"),
      add("--tls-key", "FILE", files.tls_key, "That certificate's private key"),
      add("--tls-name", "NAME", files.tls_name,
          "For TLS: the name in the daemon's certificate [default: the address's host]")};
  for (CLI::Option* flag : flags) flag->group("CONNECTION OPTIONS");
  return flags;
}

void AddTimeout(CLI::App& app, absl::Duration& timeout) {
  AddParsed(app, "--timeout", timeout, ParseSeconds,
            absl::StrCat(
                "How long to wait for the daemon [default: ", absl::ToDoubleSeconds(timeout), "]"))
      ->type_name("SECONDS");
}

bool AnyOnCommandLine(const std::vector<CLI::Option*>& flags, const Settings& inherited) {
  return std::ranges::any_of(flags, [&inherited](const CLI::Option* flag) {
    return !flag->empty() && !inherited.contains(flag->get_lnames()[0]);
  });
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
  return {app, [arguments](const Settings&) { return ZeroIfOk(Serve(*arguments)); }};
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
      ->type_name("NAME");
  CLI::Option* elastic = app->add_flag(
      "--elastic", options->elastic,
      "For an elastic job: restart a worker or daemon that fails, while the others go on");
  AddInteger(*app, "--max-restarts", options->max_restarts, 0, 1'000'000,
             absl::StrCat("How often each one is restarted [default: ", options->max_restarts, "]"))
      ->needs(elastic);
  AddDaemonFlags(*app, options->daemon);
  app->remove_option(app->get_option("--socket"));
  return {app, [options](const Settings&) { return Launch(*options); }};
}

Subcommand AddPlan(CLI::App& program) {
  CLI::App* app = program.add_subcommand("plan", "Plan and prove the best trees for a machine");
  auto options = std::make_shared<PlanOptions>();
  app->add_option_function<std::string>(
         "--topology",
         [options](const std::string& file) {
           if (file != "auto") options->file = file;
         },
         "In place of FILE, as for serve")
      ->type_name("FILE");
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
  return {app, [options](const Settings&) { return ZeroIfOk(PrintPlan(*options)); }};
}

Subcommand AddStatus(CLI::App& program) {
  CLI::App* app =
      program.add_subcommand("status", "Show the cluster's hosts, its jobs and who waits for whom");
  auto options = std::make_shared<StatusOptions>();
  AddEndpoint(*app, options->endpoint);
  AddTimeout(*app, options->endpoint.timeout);
  app->add_flag("--local", options->local,
                "Involve no other daemon, so that the answer comes at once, as a probe needs it");
  AddInteger(*app, "--keys", options->keys, 0, 1'000'000,
             absl::StrCat("How many keys of each job to list [default: ", options->keys, "]"));
  AddFormat(*app, options->json);
  return {app, [options](const Settings&) { return ZeroIfOk(PrintStatus(*options)); }};
}

Subcommand AddDoctor(CLI::App& program) {
  CLI::App* app =
      program.add_subcommand("doctor", "Check this host and the cluster, and say what to change");
  app->footer("The exit code is 1 if it finds a problem.");
  auto options = std::make_shared<DoctorOptions>();
  AddEndpoint(*app, options->endpoint);
  AddTimeout(*app, options->endpoint.timeout);
  AddParsed(*app, "--probe-time", options->probe_time, ParseProbeTime,
            "How long each daemon sends to another to measure the bandwidth: 0 to 10 [default: 1, "
            "or 0 while a job runs]")
      ->type_name("SECONDS");
  AddFormat(*app, options->json);
  AddParsed(*app, "--coordinator", options->coordinator, Address::Parse,
            "As for serve. With no daemon here, the cluster is checked through it")
      ->type_name("ADDR:PORT");
  AddParsed(*app, "--etcd", options->etcd, EtcdUrl::ParseList,
            "As for serve. The way to each member is tried")
      ->type_name("URLS");
  AddChoice(
      *app, "--local-reduce", {"tree", "nccl", "auto"},
      [options](const std::string& word) { options->wants_nccl = word != "tree"; },
      "As for serve. All but tree need NCCL");
  return {app, [options](const Settings&) { return Doctor(*options); }};
}

Subcommand AddDrop(CLI::App& program) {
  CLI::App* app = program.add_subcommand("drop", "Free a job that has no workers, on every daemon");
  auto endpoint = std::make_shared<Endpoint>();
  auto job = std::make_shared<std::string>();
  app->add_option("JOB", *job, "The job's name")->type_name("")->required();
  AddEndpoint(*app, *endpoint);
  AddTimeout(*app, endpoint->timeout);
  return {app, [endpoint, job](const Settings&) { return ZeroIfOk(Drop(*endpoint, *job)); }};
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
      "--hosts or --workers, or with no RANK and no daemon named, it launches a trial cluster of "
      "its own.");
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
  const std::vector<CLI::Option*> for_trial = {
      AddInteger(*app, "--hosts", options->hosts, 1, kMostRanks, "The trial's hosts [default: 2]"),
      app->add_option("--workers", options->workers, "Workers on each, or a list [default: 2]")
          ->type_name("N")};
  std::vector<CLI::Option*> for_worker = AddEndpoint(*app, options->endpoint);
  for_worker.push_back(app->add_option("--job", options->job, "The job to join [default: default]")
                           ->type_name("NAME"));
  return {app, [=](const Settings& inherited) {
            // Only the command line decides. The workers of a launch inherit its GRADKV_WORKERS,
            // and must not each launch more.
            options->as_trial = AnyOnCommandLine(for_trial, inherited);
            options->as_worker = AnyOnCommandLine(for_worker, inherited);
            return Bench(*options);
          }};
}

}  // namespace

std::vector<Subcommand> AddSubcommands(CLI::App& program, const std::vector<std::string>& command) {
  return {AddServe(program),  AddLaunch(program, command), AddPlan(program),
          AddStatus(program), AddDoctor(program),          AddDrop(program),
          AddBench(program)};
}

}  // namespace gradkv::cli
