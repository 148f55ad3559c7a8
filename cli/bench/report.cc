#include "cli/bench/report.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace gradkv::cli {

Report::Report(DType dtype, int world_size, const std::string& buffers, bool json)
    : dtype_(dtype), world_size_(world_size), buffers_(buffers), json_(json) {
  if (json_) return;
  std::cout << absl::StrFormat("# all-reduce (sum) of %s in %s buffers, world size %d\n",
                               Name(dtype_), buffers_, world_size_)
            << absl::StrFormat("#%12s %12s %12s %13s %13s %8s\n", "size (B)", "elements",
                               "time (us)", "algbw (GB/s)", "busbw (GB/s)", "#wrong")
            << std::flush;
}

void Report::Add(SizeResult result) {
  std::vector<double>& seconds = result.seconds;
  std::ranges::sort(seconds);
  const double median = (seconds[(seconds.size() - 1) / 2] + seconds[seconds.size() / 2]) / 2;
  const double algorithm_gbs = static_cast<double>(result.bytes) / median / 1e9;
  const double bus_gbs = algorithm_gbs * 2 * (world_size_ - 1) / world_size_;
  const size_t elements = result.bytes / ElementSize(dtype_);
  if (json_) {
    json_rows_.push_back(absl::StrFormat(
        R"(    {"bytes": %d, "elements": %d, "time_us": %.3f, "min_us": %.3f, "max_us": %.3f, )"
        R"("algbw_gbs": %g, "busbw_gbs": %g, "wrong": %d})",
        result.bytes, elements, median * 1e6, seconds.front() * 1e6, seconds.back() * 1e6,
        algorithm_gbs, bus_gbs, result.wrong));
  } else {
    std::cout << absl::StrFormat("%13d %12d %12.1f %13.4f %13.4f %8d\n", result.bytes, elements,
                                 median * 1e6, algorithm_gbs, bus_gbs, result.wrong)
              << std::flush;
  }
}

void Report::Finish() const {
  if (!json_) return;
  std::cout << absl::StrFormat(
      "{\n  \"dtype\": \"%s\",\n  \"buffers\": \"%s\",\n  \"world_size\": %d,\n"
      "  \"results\": [\n%s\n  ]\n}\n",
      Name(dtype_), buffers_, world_size_, absl::StrJoin(json_rows_, ",\n"));
}

}  // namespace gradkv::cli
