#ifndef GRADKV_TESTS_FUZZ_LAB_H_
#define GRADKV_TESTS_FUZZ_LAB_H_

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "gradkv/v1/gradkv.pb.h"
#include "tests/fuzz/line.h"

namespace gradkv::fuzz {

// Two daemons in this process, joined over loopback. One of them keeps a bystander's job.
class Lab {
 public:
  static constexpr int kHosts = 2;

  Lab();
  ~Lab();

  std::string socket(int host) const;
  std::filesystem::path data_dir() const { return folder_ / "data"; }
  std::unique_ptr<Line> OpenLine(int host) const;

  // After an input, once its lines are gone. Drops its jobs and empties the data dir. All memory
  // must come back, and the bystander's key and the files outside the data dir be as they were.
  void Reset() const;

 private:
  struct Host;

  void Start(int host);
  v1::StatusReply Status(int host) const;
  v1::Reply CallBystander(const std::string& join, const v1::Request& request) const;
  bool IsIdle(int host) const;

  std::filesystem::path folder_;
  std::array<std::unique_ptr<Host>, kHosts> hosts_;
  std::array<uint64_t, kHosts> idle_memory_ = {};
};

v1::Request ParseRequest(const std::string& text);  // In Protobuf's text format.

}  // namespace gradkv::fuzz

#endif  // GRADKV_TESTS_FUZZ_LAB_H_
