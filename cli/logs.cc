#include "cli/logs.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "cli/text.h"

namespace gradkv::cli {
namespace {

constexpr std::string_view kOwnSource = "gradkv";

std::string_view View(spdlog::string_view_t text) { return {text.data(), text.size()}; }

class TextFormatter final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
    std::string message = Printable(View(entry.payload));
    if (const std::string_view source = View(entry.logger_name); source != kOwnSource) {
      message = absl::StrCat(source, ": ", message);
    }
    spdlog::details::log_msg plain = entry;
    plain.payload = message;
    pattern_.format(plain, out);
    entry.color_range_start = plain.color_range_start;
    entry.color_range_end = plain.color_range_end;
  }

  std::unique_ptr<formatter> clone() const override { return std::make_unique<TextFormatter>(); }

 private:
  spdlog::pattern_formatter pattern_{"%Y-%m-%d %T.%e %^%l%$: %v"};
};

class JsonFormatter final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
    out.append(JsonLogLine(absl::FromChrono(entry.time),
                           View(spdlog::level::to_string_view(entry.level)),
                           View(entry.logger_name), View(entry.payload)));
  }

  std::unique_ptr<formatter> clone() const override { return std::make_unique<JsonFormatter>(); }
};

spdlog::level::level_enum LevelOf(absl::LogSeverity severity) {
  switch (severity) {
    case absl::LogSeverity::kInfo:
      return spdlog::level::debug;  // gRPC means these for its own developers.
    case absl::LogSeverity::kWarning:
      return spdlog::level::warn;
    case absl::LogSeverity::kError:
      return spdlog::level::err;
    default:
      return spdlog::level::critical;
  }
}

class AbseilSink final : public absl::LogSink {
 public:
  AbseilSink(std::shared_ptr<spdlog::logger> logger, std::vector<std::string> tokens)
      : logger_(std::move(logger)) {
    for (std::string& token : tokens) cuts_.emplace_back(std::move(token), "[token]");
  }

  void Send(const absl::LogEntry& entry) override {
    // A fatal entry comes twice, the second time with the stack.
    const std::string_view text =
        entry.stacktrace().empty() ? entry.text_message() : entry.stacktrace();
    logger_->log(LevelOf(entry.log_severity()), "{}:{}: {}", entry.source_basename(),
                 entry.source_line(), absl::StrReplaceAll(text, cuts_));
  }

 private:
  const std::shared_ptr<spdlog::logger> logger_;
  std::vector<std::pair<std::string, std::string>> cuts_;  // An empty token matches nothing.
};

}  // namespace

std::string JsonLogLine(absl::Time time, std::string_view level, std::string_view source,
                        std::string_view message) {
  return absl::StrFormat(R"({"time":"%s","level":"%s","pid":%d,"source":"%s","message":%s})"
                         "\n",
                         absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", time, absl::UTCTimeZone()), level,
                         getpid(), source, AsJsonString(message));
}

void SilenceLibraries() {
  if (std::getenv("GRPC_VERBOSITY") == nullptr)
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
}

void LogToStderr(const LogOptions& options, std::vector<std::string> tokens) {
  const auto logger = spdlog::stderr_color_mt(std::string(kOwnSource));
  logger->set_formatter(options.json ? JsonFormatter().clone() : TextFormatter().clone());
  logger->set_level(spdlog::level::from_str(options.level));
  spdlog::set_default_logger(logger);

  absl::InitializeLog();
  // Never freed, since gRPC's threads outlive main.
  absl::AddLogSink(new AbseilSink(logger->clone("grpc"), std::move(tokens)));
  // With the log off, a failed check still says why the process ends.
  absl::SetStderrThreshold(options.level == "off" ? absl::LogSeverityAtLeast::kFatal
                                                  : absl::LogSeverityAtLeast::kInfinity);
}

}  // namespace gradkv::cli
