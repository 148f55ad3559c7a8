#include "tests/doubles/copies.h"

#include <cstring>
#include <memory>
#include <utility>

#include "tests/doubles/memory.h"
#include "tests/doubles/streams.h"

namespace gradkv::doubles {
namespace {

struct Transfer {
  Use to;
  Use from;
  size_t bytes;

  void operator()() const { std::memcpy(to.data, from.data, bytes); }
};

Transfer Prepare(Gpu& gpu, void* to, const void* from, size_t bytes, Direction stated) {
  Transfer transfer{BeginUse(gpu, to, bytes), BeginUse(gpu, from, bytes), bytes};
  const Use& target = transfer.to;
  const Use& source = transfer.from;
  const auto direction = static_cast<Direction>(2 * source.on_device() + target.on_device());
  Require(stated == Direction::kAny || stated == direction,
          "a copy's pointers must match its direction");
  Require(target.data + bytes <= source.data || source.data + bytes <= target.data,
          "a copy's ranges must not overlap");
  if (direction == Direction::kToHost) Add(&Counters::bytes_to_host, bytes);
  if (direction == Direction::kToDevice) Add(&Counters::bytes_to_device, bytes);
  if (direction == Direction::kDeviceToDevice) {
    Add(&Counters::device_copies, 1);
    if (target.extent->gpu != source.extent->gpu) Add(&Counters::bytes_to_peer, bytes);
  }
  return transfer;
}

}  // namespace

CUresult CopyAsync(void* to, const void* from, size_t bytes, Direction direction, CUstream stream,
                   Pageable pageable) {
  CurrentGpu();
  const std::shared_ptr<Stream> queue = Stream::Find(stream);
  if (bytes == 0) return queue->gpu().failure;
  Transfer transfer = Prepare(queue->gpu(), to, from, bytes, direction);
  Require(pageable == Pageable::kAllowed || (transfer.to.extent && transfer.from.extent),
          "an asynchronous copy needs pinned host memory");
  queue->QueueWork(std::move(transfer));
  return queue->gpu().failure;
}

CUresult FillAsync(void* to, unsigned char value, size_t bytes, CUstream stream) {
  CurrentGpu();
  const std::shared_ptr<Stream> queue = Stream::Find(stream);
  if (bytes == 0) return queue->gpu().failure;
  Use use = BeginUse(queue->gpu(), to, bytes);
  Require(use.extent != nullptr, "a memset cannot reach host memory that is not pinned");
  queue->QueueWork([use = std::move(use), value, bytes] { std::memset(use.data, value, bytes); });
  return queue->gpu().failure;
}

}  // namespace gradkv::doubles
