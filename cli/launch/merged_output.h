#ifndef GRADKV_CLI_LAUNCH_MERGED_OUTPUT_H_
#define GRADKV_CLI_LAUNCH_MERGED_OUTPUT_H_

#include <future>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace gradkv::cli {

// Copies many pipes to one descriptor, line by line, each line behind its pipe's prefix. A slow
// reader holds up the pipes' writers and nobody else. If the descriptor fails, the process gets
// SIGPIPE and the rest is discarded. One thread calls these methods.
class MergedOutput {
 public:
  explicit MergedOutput(int fd) : fd_(fd) {}
  ~MergedOutput() { Drain().IgnoreError(); }

  // The write end of a new pipe, for the caller to close.
  absl::StatusOr<int> AddPipe(std::string prefix);

  // Waits until every pipe is closed and copied. An error says why some output was lost.
  absl::Status Drain();

 private:
  void Copy(int pipe, const std::string& prefix);
  void Emit(const std::string& prefix, std::string_view text, bool last);

  const int fd_;
  std::vector<std::future<void>> copiers_;

  absl::Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);

  // Whose line is unfinished, if anyone's, and the last byte written.
  std::thread::id writer_ ABSL_GUARDED_BY(mutex_);
  char previous_ ABSL_GUARDED_BY(mutex_) = '\n';
};

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_MERGED_OUTPUT_H_
