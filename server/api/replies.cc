#include "server/api/replies.h"

#include <cstddef>
#include <memory>
#include <utility>

#include "proto/convert.h"
#include "server/api/on_loop.h"

namespace gradkv {
namespace {

constexpr size_t kPartBytes = size_t{1} << 20;
constexpr int kPartKeys = 1024;

}  // namespace

v1::Reply ReplyWith(const absl::Status& status) {
  v1::Reply reply;
  if (!status.ok()) *reply.mutable_error() = ToProto(status);
  return reply;
}

void SendInParts(Sender<v1::Reply>& sender, v1::Reply reply) {
  if (reply.data().size() <= kPartBytes && reply.keys_size() <= kPartKeys) {
    return sender.Send(std::move(reply));
  }
  const uint64_t id = reply.id();
  absl::Cord data = reply.data();
  auto keys = std::exchange(*reply.mutable_keys(), {});
  auto key = keys.begin();
  for (bool more = true; more;) {
    reply.set_id(id);
    reply.set_data(data.Subcord(0, kPartBytes));
    data.RemovePrefix(reply.data().size());
    while (key != keys.end() && reply.keys_size() < kPartKeys)
      *reply.add_keys() = std::move(*key++);
    more = !data.empty() || key != keys.end();
    reply.set_more(more);
    sender.Send(std::exchange(reply, {}));
  }
}

void CopyInParallel(EventLoop& loop, const absl::Cord& from, const Buffer& to,
                    EventLoop::Event then) {
  struct Progress {
    size_t missing;
    EventLoop::Event then;
  };
  const auto progress = std::make_shared<Progress>(from.size(), std::move(then));
  for (size_t offset = 0; offset < from.size(); offset += kPartBytes) {
    absl::Cord part = from.Subcord(offset, kPartBytes);
    const size_t size = part.size();
    loop.Offload(
        size, [part = std::move(part), to, offset] { CopyCord(part, to.data() + offset); },
        [progress, size] {
          progress->missing -= size;
          if (progress->missing == 0) std::move(progress->then)();
        });
  }
}

void CopyToDevice(EventLoop& loop, LocalBackEnd& back_end, const absl::Cord& from, Buffer to,
                  LocalReducer::Done then) {
  // The bits are copied as they are, so the narrowest dtype does for all.
  LocalPass pass{.dtype = DType::kFloat16,
                 .bytes = to.size(),
                 .source = from,
                 .outputs = {{0, to.data(), to.gpu()}}};
  const std::shared_ptr<LocalReducer> reducer = back_end.ForWorkers({}).value();
  LocalReducer::Done finish = [reducer, to = std::move(to),
                               then = std::move(then)](absl::Status status) mutable {
    std::move(then)(std::move(status));
  };
  reducer->Run(std::move(pass), OnLoop<absl::Status>(loop, std::move(finish)));
}

}  // namespace gradkv
