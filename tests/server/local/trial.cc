#include "tests/server/local/trial.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "gtest/gtest.h"

namespace gradkv {
namespace {

using reference::Bytes;

// Small enough that a sum of up to 32 is exact in every dtype.
constexpr int kLargest = 8;

double Epsilon(DType dtype) {
  if (dtype == DType::kFloat16) return 0x1p-11;
  if (dtype == DType::kBFloat16) return 0x1p-8;
  return dtype == DType::kFloat32 ? 0x1p-22 : 0x1p-50;
}

}  // namespace

std::future<absl::Status> Launch(LocalReducer& reducer, LocalPass pass) {
  std::promise<absl::Status> promise;
  std::future<absl::Status> future = promise.get_future();
  reducer.Run(std::move(pass), [promise = std::move(promise)](absl::Status status) mutable {
    promise.set_value(std::move(status));
  });
  return future;
}

Trial::Trial(int workers, size_t max_bytes, unsigned seed, bool everyone) : random_(seed) {
  pass_.dtype = kAllDTypes[random_() % kAllDTypes.size()];
  pass_.reduce = IsInteger(pass_.dtype) || random_() % 3 == 0 ? Reduce::kSum : Reduce::kMean;
  const size_t most = max_bytes / ElementSize(pass_.dtype);
  sums_.resize(random_() % 8 == 0 ? random_() % 2 * most : random_() % most);
  pass_.bytes = sums_.size() * ElementSize(pass_.dtype);
  pass_.chunk_count = random_() % 4 == 0 ? 1 : 100;
  pass_.chunk = random_() % pass_.chunk_count;
  const bool up = seed % 3 != 0;
  const bool down = seed % 3 != 1;
  if (everyone ? !down : random_() % 2 == 0) pass_.result = Allocate();

  const size_t inputs_in_four = random_() % 5;
  for (int worker = 0; worker < workers; ++worker) {
    const bool has_input = everyone ? up : random_() % 4 < inputs_in_four;
    AddWorker(worker, has_input, everyone ? down : random_() % 4 != 0);
  }
  if (random_() % 4 != 0) {  // With inputs, it must be ignored.
    pass_.source = reference::Fragment(
        reference::AwkwardElements(pass_.dtype, sums_.size(), random_), 5000, random_);
  }
  before_ = memory_;
}

// All bits set is a NaN in every floating-point dtype. The extra byte shows an overrun.
std::byte* Trial::Allocate() {
  return memory_.emplace_back(pass_.bytes + 1, std::byte{0xFF}).data();
}

void Trial::AddWorker(int worker, bool has_input, bool has_output) {
  std::byte* const data = Allocate();
  if (has_input) {
    const double weight = static_cast<double>(1 + random_() % 200) / 4;
    for (size_t i = 0; i < sums_.size(); ++i) {
      const int value = static_cast<int>(random_() % (2 * kLargest + 1)) - kLargest;
      reference::Set(pass_.dtype, value, data, i);
      sums_[i] += pass_.reduce == Reduce::kMean ? weight * value : value;
    }
    pass_.inputs.push_back({worker, data, weight});
    weight_ += weight;
  }
  if (has_output) pass_.outputs.push_back({worker, random_() % 2 == 0 ? data : Allocate()});
}

void Trial::CheckValue(const std::byte* data) const {
  if (pass_.inputs.empty() && !pass_.source.empty()) {
    const std::string source(pass_.source);
    EXPECT_TRUE(reference::SameBits({data, pass_.bytes}, std::as_bytes(std::span(source))));
    return;
  }
  const bool mean = pass_.reduce == Reduce::kMean && weight_ > 0;
  const double tolerance =
      mean ? kLargest * Epsilon(pass_.dtype) * static_cast<double>(pass_.inputs.size()) : 0;
  for (size_t i = 0; i < sums_.size(); ++i) {
    ASSERT_NEAR(reference::Get(pass_.dtype, data, i), mean ? sums_[i] / weight_ : sums_[i],
                tolerance)
        << Name(pass_.dtype) << " " << Name(pass_.reduce) << ", element " << i;
  }
}

Bytes Trial::Check() const {
  std::set<const std::byte*> written;
  if (pass_.result != nullptr) written.insert(pass_.result);
  for (const LocalPass::Output& output : pass_.outputs) written.insert(output.data);
  Bytes value;
  if (!written.empty()) {
    CheckValue(*written.begin());
    value.assign(*written.begin(), *written.begin() + pass_.bytes);
  }
  for (size_t i = 0; i < memory_.size(); ++i) {
    Bytes expected = before_[i];
    if (written.contains(memory_[i].data())) std::ranges::copy(value, expected.begin());
    EXPECT_TRUE(reference::SameBits(memory_[i], expected));
  }
  return value;
}

void CheckRandomPasses(LocalReducer& reducer, int workers, size_t max_bytes, int passes,
                       unsigned seed) {
  std::deque<Trial> trials;
  for (int i = 0; i < 2 * passes; ++i)
    trials.emplace_back(workers, max_bytes, seed * passes + i / 2);
  std::deque<std::future<absl::Status>> outcomes;
  for (const Trial& trial : trials) outcomes.push_back(Launch(reducer, trial.pass()));
  for (auto& outcome : outcomes) EXPECT_EQ(outcome.get(), absl::OkStatus());
  for (size_t i = 0; i < trials.size(); i += 2) {
    SCOPED_TRACE(testing::Message() << "seed " << seed << ", pass " << i / 2);
    EXPECT_TRUE(reference::SameBits(trials[i].Check(), trials[i + 1].Check()));
  }
}

}  // namespace gradkv
