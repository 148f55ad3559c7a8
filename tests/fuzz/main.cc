#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <iostream>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "tests/fuzz/fuzzers.h"

int main(int argc, char** argv) {
  using namespace gradkv::fuzz;  // NOLINT(google-build-using-namespace)
  std::vector<std::string> files;
  const std::map<std::string, std::function<Fuzzer()>> fuzzers = {
      {"topology", [&files] { return TopologyFuzzer(files); }},
      {"manifest", ManifestFuzzer},
      {"safetensors", SafetensorsFuzzer},
      {"load", LoadFuzzer},
      {"requests", RequestFuzzer}};
  std::vector<std::string> names;
  Campaign campaign{.first_seed = std::random_device()()};
  double seconds = 60;

  CLI::App app("Tries changed files and requests on gradkv, until one breaks a rule.",
               "./dev fuzz");
  app.add_option("fuzzer", names, "By default, all")->check(CLI::IsMember(fuzzers));
  app.add_option("--seconds", seconds, "For each fuzzer")->capture_default_str();
  app.add_option("--inputs", campaign.inputs, "Stop each after this many, if that is sooner");
  app.add_option("--seed", campaign.first_seed, "Of the first input; by default, any");
  app.add_option("--topology", files, "More samples, by absolute path; a replay needs them too");
  app.add_flag("--show", campaign.shown, "Print each input, and the daemons' logs");
  CLI11_PARSE(app, argc, argv);

  spdlog::set_level(campaign.shown ? spdlog::level::info : spdlog::level::off);
  campaign.time = absl::Seconds(seconds);
  for (const auto& [name, make] : fuzzers) {
    if (!names.empty() && std::ranges::count(names, name) == 0) continue;
    campaign.name = name;
    std::cout << name << ", from seed " << campaign.first_seed << ": " << std::flush;
    std::cout << absl::StrJoin(campaign.Run(make()), ", ", absl::PairFormatter(" ")) << '\n';
  }
}
