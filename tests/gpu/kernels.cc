// The add kernel against sums in float64.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "device/cuda_device.h"
#include "tests/device/finish.h"
#include "tests/gpu/checks.h"
#include "tests/gpu/verdict.h"
#include "tests/tensor/reference.h"

namespace gradkv::check {
namespace {

constexpr size_t kArenaBytes = 32 << 20;
constexpr auto kUntouched = std::byte{0xA5};

// Half of the gap between neighbouring values, relative to their size.
double Rounding(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return 0x1p-11;
    case DType::kBFloat16:
      return 0x1p-8;
    case DType::kFloat32:
      return 0x1p-24;
    case DType::kFloat64:
      return 0x1p-53;
    default:
      return 0;
  }
}

// Sums that go to the GPU in one call. Their tensors lie in one arena, with gaps between them.
class Trial {
 public:
  Trial(Device& device, DType dtype)
      : device_(device),
        dtype_(dtype),
        on_device_(Must(device.Allocate(kArenaBytes))),
        staging_(Must(device.AllocateStaging(kArenaBytes))),
        stream_(Must(device.CreateStream())) {}

  // `offset` gives each tensor's distance in bytes from a 16-byte boundary.
  template <typename Offset>
  void Plan(size_t count, size_t terms, bool in_place, Offset offset) {
    Sum& sum = sums_.emplace_back();
    sum.count = count;
    for (size_t term = 0; term < terms; ++term) {
      std::byte* const data = Place(count, offset());
      for (size_t i = 0; i < count; ++i) {
        const double value = std::uniform_real_distribution(-100.0, 100.0)(random_);
        reference::Set(dtype_, IsInteger(dtype_) ? std::round(value) : value, Before(data), i);
      }
      const bool weighted = !IsInteger(dtype_) && sums_.size() % 3 != 0;
      sum.terms.push_back({data, weighted ? std::uniform_real_distribution(0.0, 1.0)(random_) : 1});
      sum.output = data;
    }
    if (!in_place) sum.output = Place(count, offset());
  }

  // With `apart`, the kernel gets tensors that end where an allocation does, so that memcheck sees
  // a read beyond them.
  size_t RunAndCheck(bool apart) {
    std::memcpy(staging_.get(), before_.data(), before_.size());
    stream_->Copy(staging_.get(), before_.size(), on_device_.get());
    if (apart) {
      for (const Sum& sum : sums_) AddApart(sum);
    } else {
      stream_->Add(dtype_, sums_);
    }
    stream_->Copy(on_device_.get(), before_.size(), staging_.get());
    Must(Finish(*stream_));
    for (const Sum& sum : sums_) {
      Check(sum);
      std::memcpy(After(sum.output), Before(sum.output), sum.count * ElementSize(dtype_));
    }
    if (std::memcmp(staging_.get(), before_.data(), before_.size()) != 0) {
      Fail(absl::StrCat("a ", Name(dtype_), " kernel wrote outside its output"));
    }
    return sums_.size();
  }

 private:
  void AddApart(const Sum& sum) {
    const size_t bytes = sum.count * ElementSize(dtype_);
    std::vector<DeviceMemory> allocations;
    const auto move_out = [&](const std::byte* data) {
      const size_t offset = (data - on_device_.get()) % 16;
      std::byte* const moved =
          allocations.emplace_back(Must(device_.Allocate(offset + bytes))).get() + offset;
      stream_->Copy(data, bytes, moved);
      return moved;
    };
    Sum moved = sum;
    for (Term& term : moved.terms) term.data = move_out(term.data);
    moved.output = move_out(sum.output);
    stream_->Add(dtype_, {&moved, 1});
    stream_->Copy(moved.output, bytes, sum.output);
    Must(Finish(*stream_));
  }

  std::byte* Place(size_t count, size_t offset) {
    const size_t begin = before_.size() / 16 * 16 + 32 + offset;
    before_.resize(begin + count * ElementSize(dtype_) + 32, kUntouched);
    if (before_.size() > kArenaBytes) Fail("the arena is too small");
    return on_device_.get() + begin;
  }

  std::byte* Before(const std::byte* data) { return before_.data() + (data - on_device_.get()); }
  std::byte* After(const std::byte* data) { return staging_.get() + (data - on_device_.get()); }

  // Half precision may be rounded only once. Adding in it would exceed this bound.
  void Check(const Sum& sum) {
    const bool half = ElementSize(dtype_) == 2;
    const double step = 2 * Rounding(half ? DType::kFloat32 : dtype_);
    for (size_t i = 0; i < sum.count; ++i) {
      double exact = 0;
      double magnitude = 0;
      for (const Term& term : sum.terms) {
        const double product = term.scale * reference::Get(dtype_, Before(term.data), i);
        exact += product;
        magnitude += std::abs(product);
      }
      const double bound = (sum.terms.size() + 2) * step * magnitude +
                           (half ? Rounding(dtype_) * std::max(std::abs(exact), 0x1p-14) : 0);
      const double got = reference::Get(dtype_, After(sum.output), i);
      if (std::abs(got - exact) <= bound) continue;
      Fail(absl::StrCat("element ", i, " of ", sum.count, " in a ", Name(dtype_), " sum of ",
                        sum.terms.size(), " terms is ", got, ", not ", exact));
    }
  }

  Device& device_;
  const DType dtype_;
  const DeviceMemory on_device_;
  const DeviceMemory staging_;
  const std::unique_ptr<Stream> stream_;
  std::mt19937 random_;
  std::vector<std::byte> before_;
  std::vector<Sum> sums_;
};

}  // namespace

void CheckKernels() {
  const std::unique_ptr<Device> device = MakeCudaDevice(0);
  std::mt19937 random;
  size_t sums = 0;
  for (const DType dtype : kAllDTypes) {
    Trial trial(*device, dtype);
    const size_t size = ElementSize(dtype);
    for (const size_t count : {0, 1, 2, 3, 7, 8, 9, 255, 1025, 4099}) {
      for (size_t terms = 1; terms <= Sum::kMaxTerms; ++terms) {
        const bool in_place = random() % 2 == 0;
        trial.Plan(count, terms, in_place, [] { return 0; });
        trial.Plan(count, terms, !in_place, [&] { return size; });
        trial.Plan(count, terms, in_place, [&] { return random() % 16 / size * size; });
        trial.Plan(count, terms, !in_place, [&] { return random() % 16; });
      }
    }
    trial.Plan(700'001, 2, false, [] { return 0; });
    sums += trial.RunAndCheck(/*apart=*/false);

    Trial ends(*device, dtype);
    for (const size_t count : {1, 7, 9, 33, 1025}) {
      for (size_t offset = 0; offset < 16; ++offset) {
        ends.Plan(count, 2, false, [&] { return offset; });
        ends.Plan(count, 3, false, [&] { return random() % 16 / size * size; });
      }
    }
    sums += ends.RunAndCheck(/*apart=*/true);
  }
  Pass(absl::StrCat(sums, " sums: all dtypes, 1 to 8 terms, odd lengths and alignments"));
}

}  // namespace gradkv::check
