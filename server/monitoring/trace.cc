#include "server/monitoring/trace.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "proto/json_string.h"
#include "server/io/endpoints.h"

namespace gradkv {
namespace {

constexpr absl::Duration kWriteDelay = absl::Milliseconds(200);
constexpr size_t kMostWaiting = size_t{1} << 18;  // For a disk that is busy with a checkpoint.

}  // namespace

// For one thread at a time.
class Trace::File {
 public:
  File(std::string path, std::FILE* stream, size_t room)
      : path_(std::move(path)), stream_(stream), room_(room) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  ~File() {
    std::fputs(begun_ ? "\n]\n" : "[]\n", stream_);
    std::fclose(stream_);
  }

  void Write(const std::vector<CallRecord>& calls) {
    if (ended_) return;
    for (const CallRecord& call : calls) {
      const std::string text = absl::StrCat(begun_ ? ",\n" : "[\n", Events(call));
      if (text.size() > room_) return End("it has reached its limit");
      room_ -= text.size();
      begun_ = true;
      if (std::fputs(text.c_str(), stream_) == EOF) break;
    }
    if (std::ferror(stream_) != 0 || std::fflush(stream_) != 0) {
      End(std::generic_category().message(errno));
    }
  }

  const std::string& path() const { return path_; }

 private:
  // Calls overlap without nesting, which only asynchronous events may do.
  std::string Events(const CallRecord& call) {
    std::string text;
    if (named_.insert(call.session).second) {
      text = absl::StrFormat(R"({"ph":"M","pid":%d,"name":"process_name","args":{"name":%s}},%s)",
                             call.session, JsonString(absl::StrCat(call.job, ", ", call.caller)),
                             "\n");
    }
    const std::string slice = absl::StrFormat(
        R"("pid":%d,"tid":%d,"cat":"call","id2":{"local":"%#x"},"name":%s)", call.session,
        call.session, ++slices_,
        JsonString(absl::StrCat(call.verb, call.name.empty() ? "" : " ", call.name)));
    std::string details = absl::StrCat(R"("bytes":)", call.bytes);
    if (call.round != 0) absl::StrAppend(&details, R"(,"round":)", call.round);
    if (call.step) absl::StrAppend(&details, R"(,"step":)", *call.step);
    if (call.code != absl::StatusCode::kOk) {
      absl::StrAppend(&details, R"(,"error":")", absl::StatusCodeToString(call.code), "\"");
    }
    absl::StrAppendFormat(&text, R"({"ph":"b","ts":%d,%s,"args":{%s}},%s{"ph":"e","ts":%d,%s})",
                          absl::ToUnixMicros(call.begun + to_time_of_day_), slice, details, "\n",
                          absl::ToUnixMicros(call.ended + to_time_of_day_), slice);
    return text;
  }

  void End(std::string_view why) {
    ended_ = true;
    spdlog::warn("the trace {} ends here: {}", path_, why);
  }

  const std::string path_;
  std::FILE* const stream_;
  const absl::Duration to_time_of_day_ = absl::Now() - SteadyNow();
  size_t room_;
  absl::flat_hash_set<uint64_t> named_;
  uint64_t slices_ = 0;
  bool begun_ = false;
  bool ended_ = false;
};

absl::StatusOr<std::unique_ptr<Trace>> Trace::Open(const std::string& folder, EventLoop& loop,
                                                   size_t most_bytes) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot make the --trace-dir " + folder);
  // In a container, every daemon has the same process id.
  for (int attempt = 1;; ++attempt) {
    const std::string path = absl::StrCat(folder, "/gradkv-", HostName(), "-", getpid(),
                                          attempt == 1 ? "" : absl::StrCat("-", attempt), ".json");
    if (std::FILE* stream = std::fopen(path.c_str(), "wxe")) {
      return std::unique_ptr<Trace>(
          new Trace(std::make_unique<File>(path, stream, most_bytes), loop));
    }
    if (errno != EEXIST) return absl::ErrnoToStatus(errno, "cannot write the trace " + path);
  }
}

Trace::Trace(std::unique_ptr<File> file, EventLoop& loop) : file_(std::move(file)), loop_(loop) {}

Trace::~Trace() { file_->Write(waiting_); }

const std::string& Trace::path() const { return file_->path(); }

void Trace::Add(CallRecord call) {
  if (waiting_.size() == kMostWaiting) {
    ++dropped_;
    return;
  }
  waiting_.push_back(std::move(call));
  if (!std::exchange(writing_, true)) WriteSoon();
}

void Trace::WriteSoon() {
  loop_.After(kWriteDelay, [this] {
    if (dropped_ > 0) {
      spdlog::warn("the trace lacks {} calls, since its disk was busy", std::exchange(dropped_, 0));
    }
    loop_.OffloadBlocking([this, calls = std::exchange(waiting_, {})] { file_->Write(calls); },
                          [this] {
                            writing_ = !waiting_.empty();
                            if (writing_) WriteSoon();
                          });
  });
}

}  // namespace gradkv
