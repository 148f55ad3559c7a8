#ifndef GRADKV_CLI_BENCH_REPORT_H_
#define GRADKV_CLI_BENCH_REPORT_H_

#include <cstddef>
#include <string>
#include <vector>

#include "tensor/dtype.h"

namespace gradkv::cli {

struct SizeResult {
  size_t bytes = 0;
  std::vector<double> seconds;  // Of each timed iteration's slowest rank.
  size_t wrong = 0;             // Elements, over all ranks and iterations.
};

// Prints a sweep to stdout: a table row by row, or JSON at the end.
class Report {
 public:
  Report(DType dtype, int world_size, const std::string& buffers, bool json);

  void Add(SizeResult result);
  void Finish() const;

 private:
  const DType dtype_;
  const int world_size_;
  const std::string buffers_;
  const bool json_;
  std::vector<std::string> json_rows_;
};

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_BENCH_REPORT_H_
