#ifndef GRADKV_TESTS_FUZZ_CREW_H_
#define GRADKV_TESTS_FUZZ_CREW_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tests/fuzz/campaign.h"
#include "tests/fuzz/lab.h"

namespace gradkv::fuzz {

// Timeouts, in seconds: for a call that must succeed, and for one that may wait in vain.
inline constexpr double kPatient = 120;
inline constexpr double kHasty = 0.05;

enum class Who : uint8_t { kAll, kFirst, kLast, kReader };

struct Move {
  v1::Request request;
  Who who = Who::kAll;
};

// The workers of one job, and a reader.
class Crew {
 public:
  // What the reader sees of each key.
  using Contents = std::map<std::string, std::string>;

  // Rank r joins on `hosts[r]`. With any `ticket` in the Join, each has a segment.
  Crew(const Lab& lab, Trial& trial, v1::Request join, const std::vector<int>& hosts);

  const absl::Status& joined() const { return joined_; }
  const std::string& job() const { return job_; }

  void Send(const Move& move);

  // The outcomes of all calls that were sent. Cancelled stands for a stream that has ended.
  std::vector<absl::Status> Await();

  absl::Status Play(const Move& move);  // Both, and the first error.

  v1::Reply ListKeys();
  Contents Look();

  // After a call that was refused: the job goes on, and its keys are as they were.
  void RequireUnchanged(const Contents& before);

 private:
  Trial& trial_;
  const std::string job_;
  absl::Status joined_;
  std::vector<std::unique_ptr<Line>> workers_;
  const std::unique_ptr<Line> reader_;
  std::vector<std::pair<Line*, uint64_t>> sent_;
};

// Gives the request as much data as its tensor needs, with ids where the call has them. False if
// the tensor is not valid, or too large.
bool FillData(v1::Request& request, Dice& dice);

}  // namespace gradkv::fuzz

#endif  // GRADKV_TESTS_FUZZ_CREW_H_
