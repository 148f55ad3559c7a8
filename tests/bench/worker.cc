#include "tests/bench/worker.h"

#include <array>
#include <iostream>
#include <vector>

#include "absl/crc/crc32c.h"

namespace gradkv::bench {

void Report(std::string_view label, double figure) { std::cout << label << "\t" << figure << "\n"; }

void CheckSameOnAllRanks(Client& kv, std::span<const float> values) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  const std::array<int64_t, 1> checksum = {static_cast<uint32_t>(absl::ComputeCrc32c(bytes))};
  for (const Tensor& theirs : Checked(kv.Gather(checksum).Wait())) {
    CHECK_EQ(theirs.values<int64_t>()[0], checksum[0]) << "the ranks' results differ";
  }
}

}  // namespace gradkv::bench

int main(int argc, char** argv) {
  namespace bench = gradkv::bench;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto kv = bench::Checked(gradkv::Client::Connect({.elastic = words.at(0) == "elastic"}));
  if (words[0] == "elastic" || words[0] == "fixed") {
    bench::TimeSteps(*kv, std::stoll(words.at(1)), std::stod(words.at(2)));
  } else if (words[0] == "compression") {
    bench::TimeCompression(*kv, std::stoll(words.at(1)));
  } else if (words[0] == "accuracy") {
    bench::MeasureAccuracy(*kv, words.at(1));
  } else if (words[0] == "keys") {
    bench::TimeKeys(*kv, std::stoll(words.at(1)), std::stoll(words.at(2)));
  } else if (words[0] == "priority") {
    bench::TimePriority(*kv);
  } else {
    CHECK_EQ(words[0], "tables");
    const auto mode = words.at(1) == "async" ? gradkv::Mode::kAsync : gradkv::Mode::kSync;
    bench::TimeTable(*kv, mode, std::stoll(words.at(2)), std::stoll(words.at(3)));
  }
  CHECK_OK(kv->Close());
}
