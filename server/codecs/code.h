#ifndef GRADKV_SERVER_CODECS_CODE_H_
#define GRADKV_SERVER_CODECS_CODE_H_

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>

#include "tensor/dtype.h"

namespace gradkv::codecs {

// One lossy way to write finite float32 values as bytes. It knows nothing of residuals.
class Code {
 public:
  virtual ~Code() = default;

  virtual size_t Size(size_t count) const = 0;
  virtual void Encode(std::span<const float> values, std::byte* bytes) const = 0;

  // Whether Size(count) bytes from a peer may be given to Add.
  virtual bool IsValid(const std::byte* /*bytes*/, size_t /*count*/) const { return true; }

  // sum += scale · what the bytes stand for.
  virtual void Add(const std::byte* bytes, double scale, std::span<float> sum) const = 0;
};

std::unique_ptr<Code> HalfCode(DType half);
std::unique_ptr<Code> Int8Code();
std::unique_ptr<Code> OneBitCode();
std::unique_ptr<Code> TwoBitCode(double threshold);
std::unique_ptr<Code> TopKCode(double ratio);

// Encoded bytes have no alignment.
template <typename T>
T Read(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
void Write(const T& value, std::byte* to) {
  std::memcpy(to, &value, sizeof(T));
}

}  // namespace gradkv::codecs

#endif  // GRADKV_SERVER_CODECS_CODE_H_
