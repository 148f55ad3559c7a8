#include "tests/fuzz/campaign.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <iterator>
#include <tuple>

#include "absl/time/clock.h"
#include "google/protobuf/text_format.h"

namespace gradkv::fuzz {
namespace {

// A sanitizer's finding ends with SIGABRT.
constexpr std::array kFatalSignals = {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGALRM};

// For the signal handler.
std::array<struct sigaction, kFatalSignals.size()> earlier_actions;
std::atomic<const char*> current_name;
std::atomic<uint64_t> current_seed;

void RestoreActions() {
  for (size_t i = 0; i < kFatalSignals.size(); ++i) {
    sigaction(kFatalSignals[i], &earlier_actions[i], nullptr);
  }
}

// On return the fault happens again, and then a sanitizer's own handler gets it.
void SayHowToReplay(int signal) {
  RestoreActions();
  std::array<char, 256> line;  // A handler must not allocate.
  const int size =
      std::snprintf(line.data(), line.size(),
                    "\nThe input %s. Replay it: ./dev fuzz %.32s --seed %llu --inputs 1 --show\n",
                    signal == SIGALRM ? "hangs" : "fails", current_name.load(),
                    static_cast<unsigned long long>(current_seed.load()));
  std::ignore = write(STDERR_FILENO, line.data(), size);
  if (signal == SIGALRM) std::abort();
}

void CheckAllocation(size_t bytes) {
  if (bytes <= kMemoryLimit) return;
  Require(false, "no allocation is over the memory limit", std::to_string(bytes) + " bytes");
}

}  // namespace

void Trial::Show(std::string_view text) const {
  if (shown_) std::cerr << text << '\n';
}

void Trial::Show(std::string_view what, const google::protobuf::Message& message) const {
  if (!shown_) return;
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetTruncateStringFieldLongerThan(24);
  std::string text;
  printer.PrintToString(message, &text);
  std::cerr << what << ": " << text << '\n';
}

Tally Campaign::Run(const Fuzzer& fuzzer) const {
  current_name = name.c_str();
  struct sigaction action = {};
  action.sa_handler = SayHowToReplay;
  action.sa_flags = SA_ONSTACK;
  for (size_t i = 0; i < kFatalSignals.size(); ++i) {
    sigaction(kFatalSignals[i], &action, &earlier_actions[i]);
  }
  Tally tally;
  const absl::Time end = absl::Now() + time;
  for (uint64_t& done = tally["inputs"]; done < inputs && absl::Now() < end; ++done) {
    current_seed = first_seed + done;
    alarm(absl::ToInt64Seconds(patience));
    Trial trial(current_seed, shown, tally);
    fuzzer(trial);
  }
  alarm(0);
  RestoreActions();
  return tally;
}

void Require(bool kept, std::string_view rule, std::string_view detail) {
  if (kept) return;
  std::cerr << "This does not hold: " << rule << '\n' << detail.substr(0, 4096) << '\n';
  std::abort();
}

void RequireOk(const absl::Status& status, std::string_view rule) {
  if (!status.ok()) Require(false, rule, status.ToString());
}

std::string ReadSample(const std::filesystem::path& path) {
  std::ifstream file(path);
  Require(file.is_open(), "a sample can be read", path.native());
  return {std::istreambuf_iterator<char>(file), {}};
}

// The linker's --wrap sends the program's `new` and `new[]` here. Replacing the operators instead
// would take them from the sanitizers.
extern "C" {
void* __real__Znwm(size_t bytes);
void* __real__Znam(size_t bytes);

void* __wrap__Znwm(size_t bytes) {
  CheckAllocation(bytes);
  return __real__Znwm(bytes);
}

void* __wrap__Znam(size_t bytes) {
  CheckAllocation(bytes);
  return std::memset(__real__Znam(bytes), kUnwritten, bytes);
}
}

}  // namespace gradkv::fuzz
