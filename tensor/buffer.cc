#include "tensor/buffer.h"

#include <cstring>
#include <string_view>

#include "absl/log/check.h"

namespace gradkv {

Buffer Buffer::Allocate(size_t size) {
  return {std::shared_ptr<std::byte[]>(new std::byte[size]), size};
}

Buffer Buffer::Slice(size_t offset, size_t size) const {
  CHECK(offset <= size_ && size <= size_ - offset);
  return {std::shared_ptr<std::byte[]>(data_, data() + offset), size, gpu_};
}

absl::Cord Buffer::Lend() const {
  CHECK(!gpu_);
  return absl::MakeCordFromExternal({reinterpret_cast<const char*>(data()), size_},
                                    [keep = data_] {});
}

bool Buffer::shared() const {
  // Counting through a copy orders this thread after the last reader's release of its reference;
  // use_count() alone is a relaxed load.
  return std::shared_ptr(data_).use_count() > 2;
}

void CopyCord(const absl::Cord& from, std::byte* to) {
  for (const std::string_view piece : from.Chunks()) {
    std::memcpy(to, piece.data(), piece.size());
    to += piece.size();
  }
}

}  // namespace gradkv
