#include "server/codecs/codecs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "server/codecs/code.h"
#include "server/codecs/loops.h"
#include "server/codecs/two_bit.h"
#include "tensor/buffer.h"
#include "tensor/element_reader.h"

namespace gradkv {
namespace {

using codecs::Code;

// The first byte of an encoded chunk says what follows.
enum class Form : uint8_t {
  kAbsent,     // Stands for an empty Cord, which is malformed.
  kNotFinite,  // Nothing.
  kCoded,      // The bytes of the codec's Code.
  kTallies,    // A 2-bit total.
  kFloats,     // A 2-bit total whose tallies would be larger than its float32 values.
};

struct Message {
  Form form;
  std::span<const std::byte> body;
};

std::unique_ptr<Code> CodeOf(const Compression& compression) {
  switch (compression.codec) {
    case Codec::kFloat16:
      return codecs::HalfCode(DType::kFloat16);
    case Codec::kBFloat16:
      return codecs::HalfCode(DType::kBFloat16);
    case Codec::kInt8:
      return codecs::Int8Code();
    case Codec::kTwoBit:
      return codecs::TwoBitCode(compression.threshold);
    case Codec::kOneBit:
      return codecs::OneBitCode();
    case Codec::kTopK:
      return codecs::TopKCode(compression.ratio);
    case Codec::kNone:
      break;
  }
  CHECK(false) << "compression is not active";
}

// Valid until this thread's next call. Fresh pages for each chunk would cost more than coding it.
std::span<float> Scratch(size_t count) {
  thread_local std::vector<float> scratch;
  if (scratch.size() < count) scratch.resize(count);
  return {scratch.data(), count};
}

std::span<float> Zeros(size_t count) {
  const std::span<float> zeros = Scratch(count);
  std::memset(zeros.data(), 0, zeros.size_bytes());
  return zeros;
}

Buffer Begin(Form form, size_t body_size) {
  Buffer buffer = Buffer::Allocate(1 + body_size);
  *buffer.data() = static_cast<std::byte>(form);
  return buffer;
}

absl::Cord Wrap(Form form, std::span<const std::byte> body = {}) {
  const Buffer buffer = Begin(form, body.size());
  std::ranges::copy(body, buffer.data() + 1);
  return buffer.Lend();
}

// The body lies in `cord`.
Message Open(absl::Cord& cord) {
  const auto bytes = std::as_bytes(std::span(cord.Flatten()));
  if (bytes.empty()) return {};
  return {static_cast<Form>(bytes.front()), bytes.subspan(1)};
}

bool IsNotFinite(Message message) {
  return message.form == Form::kNotFinite && message.body.empty();
}

bool IsCoded(Message message, const Code& code, size_t count) {
  return message.form == Form::kCoded && message.body.size() == code.Size(count) &&
         code.IsValid(message.body.data(), count);
}

absl::Status Malformed(std::string_view what, const absl::Cord& cord,
                       const Compression& compression, size_t count) {
  return absl::InvalidArgumentError(absl::StrCat("a ", what, " of ", cord.size(), " bytes is not ",
                                                 count, " elements in ", compression.ToString()));
}

// Overwrites `values`.
absl::Cord EncodeWithFeedback(const Code& code, std::span<float> values, float* residual) {
  std::byte* const sum = std::as_writable_bytes(values).data();
  const std::array terms = {Term{sum, 1}, Term{reinterpret_cast<std::byte*>(residual), 1}};
  Combine(DType::kFloat32, values.size(), terms, {&sum, 1});
  if (!std::isfinite(simd::MaxMagnitude(values))) return Wrap(Form::kNotFinite);
  const Buffer buffer = Begin(Form::kCoded, code.Size(values.size()));
  code.Encode(values, buffer.data() + 1);
  code.Add(buffer.data() + 1, -1, values);
  std::ranges::copy(values, residual);
  return buffer.Lend();
}

absl::Cord EncodeExactly(double threshold, size_t count, std::span<const Term> partials) {
  const std::vector<std::byte> tallies = codecs::Tally(threshold, count, partials);
  if (tallies.size() <= count * sizeof(float)) return Wrap(Form::kTallies, tallies);
  const std::span<float> sum = Zeros(count);
  CHECK(codecs::AddTallies(tallies, sum));
  return Wrap(Form::kFloats, std::as_bytes(sum));
}

// Into zeros. False if it is malformed.
bool ToFloats(const Compression& compression, bool coded, Message chunk, std::span<float> values) {
  if (IsNotFinite(chunk)) {
    std::ranges::fill(values, std::numeric_limits<float>::quiet_NaN());
  } else if (coded) {
    const std::unique_ptr<Code> code = CodeOf(compression);
    if (!IsCoded(chunk, *code, values.size())) return false;
    code->Add(chunk.body.data(), 1, values);
  } else if (chunk.form == Form::kFloats && chunk.body.size() == values.size_bytes()) {
    std::memcpy(values.data(), chunk.body.data(), values.size_bytes());
  } else {
    return chunk.form == Form::kTallies && codecs::AddTallies(chunk.body, values);
  }
  return true;
}

absl::Status Decode(const Compression& compression, bool coded, absl::Cord chunk, DType dtype,
                    size_t count, std::byte* output) {
  const std::span<float> values = Zeros(count);
  if (!ToFloats(compression, coded, Open(chunk), values)) {
    return Malformed("chunk", chunk, compression, count);
  }
  ConvertFromFloat(values.data(), count, dtype, output);
  return absl::OkStatus();
}

}  // namespace

absl::Cord EncodePartial(const Compression& compression, DType dtype, const absl::Cord& values,
                         float* residual) {
  const std::span<float> floats = Scratch(values.size() / ElementSize(dtype));
  ForEachRun(dtype, values, [&](size_t first, size_t count, const std::byte* run) {
    ConvertToFloat(dtype, run, count, &floats[first]);
  });
  return EncodeWithFeedback(*CodeOf(compression), floats, residual);
}

absl::Status DecodePartial(const Compression& compression, const absl::Cord& partial, DType dtype,
                           size_t count, std::byte* output) {
  return Decode(compression, /*coded=*/true, partial, dtype, count, output);
}

bool TotalHasResidual(const Compression& compression) {
  return compression.codec != Codec::kTwoBit;
}

absl::StatusOr<absl::Cord> EncodeTotal(const Compression& compression, size_t count,
                                       std::span<const CordTerm> partials, float* residual) {
  const std::unique_ptr<Code> code = CodeOf(compression);
  std::vector<CordTerm> flat(partials.begin(), partials.end());
  std::vector<Term> finite;
  for (CordTerm& partial : flat) {
    const Message message = Open(partial.data);
    if (IsCoded(message, *code, count)) {
      finite.push_back({message.body.data(), partial.scale});
    } else if (!IsNotFinite(message)) {
      return Malformed("partial", partial.data, compression, count);
    }
  }
  if (finite.size() < partials.size()) return Wrap(Form::kNotFinite);
  if (!TotalHasResidual(compression)) return EncodeExactly(compression.threshold, count, finite);
  const std::span<float> sum = Zeros(count);
  for (const Term partial : finite) code->Add(partial.data, partial.scale, sum);
  return EncodeWithFeedback(*code, sum, residual);
}

absl::Status DecodeTotal(const Compression& compression, const absl::Cord& total, DType dtype,
                         size_t count, std::byte* output) {
  return Decode(compression, /*coded=*/TotalHasResidual(compression), total, dtype, count, output);
}

}  // namespace gradkv
