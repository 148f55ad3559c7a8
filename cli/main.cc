// Takes a subcommand's flags from the command line, the environment and a file, and runs it.

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "cli/logs.h"
#include "cli/settings/settings.h"
#include "cli/settings/statements.h"
#include "cli/subcommands.h"
#include "cli/text.h"
#include "proto/version.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

constexpr int kFailureCode = 1;
constexpr int kUsageCode = 2;

Names FlagsOf(const CLI::App& app) {
  Names flags;
  for (const CLI::Option* option : app.get_options()) {
    if (option != app.get_help_ptr()) {
      flags.insert(option->get_lnames().begin(), option->get_lnames().end());
    }
  }
  return flags;
}

bool IsSwitch(const CLI::Option& option) { return option.get_expected_max() == 0; }

std::vector<std::string> Variables() {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry);
  return variables;
}

absl::StatusOr<std::vector<FileEntry>> ReadEntries(const std::string& path) {
  GRADKV_ASSIGN_OR_RETURN(const std::vector<Statement> statements, ReadStatements(path));
  std::vector<FileEntry> entries;
  std::vector<std::string> table;
  for (const Statement& statement : statements) {
    if (const std::string_view text = statement.text; text.starts_with('[')) {
      table = {std::string(absl::StripAsciiWhitespace(text.substr(1, text.size() - 2)))};
      entries.push_back({.table = table[0]});
      continue;
    }
    CLI::ConfigItem item;
    try {
      std::istringstream text(statement.text);
      item = CLI::ConfigTOML().from_config(text).at(0);
    } catch (const std::exception&) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ", line ", statement.line,
                       ": it is not TOML; text with backslashes goes in single quotes"));
    }
    item.parents.insert(item.parents.begin(), table.begin(), table.end());
    if (item.inputs.size() > 1 && item.inputs.back().empty()) item.inputs.pop_back();  // [a, b,]
    entries.push_back({absl::StrJoin(item.parents, "."), item.name, item.inputs});
  }
  return entries;
}

// Gives each flag that is not on the command line its value from the environment, or else from the
// file. CLI11's own way puts the file first, and passes over a variable that it finds invalid.
absl::StatusOr<Settings> Inherit(const Catalog& catalog, CLI::App& app, std::string path) {
  GRADKV_ASSIGN_OR_RETURN(Settings settings, FromEnvironment(catalog, app.get_name(), Variables()));
  if (path.empty()) path = settings["config"].value;
  settings.erase("config");
  if (!path.empty()) {
    GRADKV_ASSIGN_OR_RETURN(const std::vector<FileEntry> entries, ReadEntries(path));
    GRADKV_ASSIGN_OR_RETURN(Settings filed, FromFile(catalog, app.get_name(), path, entries));
    settings.merge(filed);
  }
  for (const std::string& flag : catalog.at(app.get_name())) {
    const CLI::Option& option = *app.get_option("--" + flag);
    if (option.empty()) continue;
    settings.erase(flag);
    if (!IsSwitch(option) || option.as<bool>()) SetAsideAlternatives(flag, settings);
  }
  for (const auto& [flag, setting] : settings) {
    CLI::Option& option = *app.get_option("--" + flag);
    if (setting.value.starts_with("~/")) {
      return absl::InvalidArgumentError(WithOrigins(
          absl::StrCat("--", flag, ": only a shell knows ~, so write the folder out"), settings));
    }
    if (!IsSwitch(option)) {
      option.add_result(setting.value);
    } else if (bool on = false; !absl::SimpleAtob(setting.value, &on)) {
      return absl::InvalidArgumentError(WithOrigins(
          absl::StrCat("--", flag, ": \"", setting.value, "\" is not true or false"), settings));
    } else if (on) {
      option.add_result("true");
    }
  }
  return settings;
}

// Cuts off what follows `launch ... --`. CLI11 would read a word such as "[a,b]" in it as a list.
std::vector<std::string> TakeCommand(std::vector<std::string>& words) {
  const auto dashes = std::ranges::find(words, "--");
  if (dashes == words.end() || words.front() != "launch") return {};
  std::vector<std::string> command(dashes + 1, words.end());
  words.erase(dashes, words.end());
  return command;
}

class Program {
 public:
  explicit Program(std::vector<std::string> words) : words_(std::move(words)) {
    app_.require_subcommand(0, 1);
    app_.get_formatter()->right_column_width(70);
    app_.set_version_flag(
        "--version",
        absl::StrCat("gradkv ", kVersion, " (protocol ", kOldestProtocol, "-", kProtocol, ")"),
        "Print the release and the versions of the protocol that it speaks");
    subcommands_ = AddSubcommands(app_, TakeCommand(words_));
    for (const Subcommand& subcommand : subcommands_) {
      AddConfigFlag(*subcommand.app);
      catalog_[subcommand.app->get_name()] = FlagsOf(*subcommand.app);
    }
  }

  int Run() {
    try {
      std::ranges::reverse(words_);  // As CLI11 takes them.
      app_.parse(words_);
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      // A misspelt flag explains why a required one is missing.
      const bool stray = app_.remaining_size(true) > 0;
      return Complain(kUsageCode,
                      absl::StrCat(WithOrigins(stray ? DescribeStray() : error.what(), inherited_),
                                   " (see `gradkv ", ChosenName(), ChosenName().empty() ? "" : " ",
                                   "--help`)"));
    }
    if (Chosen() == nullptr) {
      std::cerr << app_.help();
      return kUsageCode;
    }
    if (ChosenName() != "serve") SilenceLibraries();
    const absl::StatusOr<int> exit_code = Chosen()->run(inherited_);
    if (!exit_code.ok()) {
      return Complain(kFailureCode, WithOrigins(exit_code.status().message(), inherited_));
    }
    if (!std::cout.flush()) return Complain(kFailureCode, "cannot write to standard output");
    return *exit_code;
  }

 private:
  // Its callback always runs, after the command line is read and before any flag is checked.
  void AddConfigFlag(CLI::App& app) {
    const auto inherit = [this, &app](const CLI::results_t& given) {
      if (!app.parsed()) return true;
      absl::StatusOr<Settings> settings = Inherit(catalog_, app, given.empty() ? "" : given.back());
      if (!settings.ok()) throw CLI::ValidationError(std::string(settings.status().message()));
      inherited_ = *std::move(settings);
      return true;
    };
    app.add_option("--config", CLI::callback_t(inherit),
                   "A TOML file whose keys are flags. GRADKV_SOME_FLAG sets --some-flag too. The "
                   "command line comes first, then the environment, then the file")
        ->type_name("FILE")
        ->force_callback()
        ->callback_priority(CLI::CallbackPriority::First);
  }

  const Subcommand* Chosen() const {
    const auto chosen =
        std::ranges::find_if(subcommands_, [](const auto& each) { return each.app->parsed(); });
    return chosen == subcommands_.end() ? nullptr : &*chosen;
  }

  std::string ChosenName() const { return Chosen() == nullptr ? "" : Chosen()->app->get_name(); }

  // Quotes no flag's value, which may be a secret.
  std::string DescribeStray() const {
    std::vector<std::string> strays = app_.remaining(true);
    if (strays.size() > 1 && strays[0] == "--") strays.erase(strays.begin());
    const std::string& first = strays[0];
    const std::string word = first.substr(0, first.find('='));
    Names names;
    if (Chosen() == nullptr) {
      for (const auto& [name, flags] : catalog_) names.insert(name);
    } else if (word.starts_with('-')) {
      for (const std::string& flag : catalog_.at(ChosenName())) names.insert("--" + flag);
    }
    const std::string suggestion = Suggestion(word, names);
    const bool command = ChosenName() == "launch" && suggestion.empty();
    return absl::StrCat(word, " was not expected",
                        command ? "; the command goes after --" : suggestion);
  }

  // Whoever reads a daemon's log as JSON must also learn why it did not start.
  int Complain(int exit_code, std::string_view message) const {
    const bool json =
        ChosenName() == "serve" &&
        Chosen()->app->get_option("--log-format")->results() == CLI::results_t{"json"};
    std::cerr << (json ? JsonLogLine(absl::Now(), "error", "gradkv", message)
                       : absl::StrCat("gradkv: ", Printable(message), "\n"));
    return exit_code;
  }

  std::vector<std::string> words_;
  CLI::App app_{"A parameter server for data-parallel training.", "gradkv"};
  std::vector<Subcommand> subcommands_;
  Catalog catalog_;
  Settings inherited_;
};

}  // namespace
}  // namespace gradkv::cli

int main(int argc, char** argv) { return gradkv::cli::Program({argv + 1, argv + argc}).Run(); }
