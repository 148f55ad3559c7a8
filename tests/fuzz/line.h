#ifndef GRADKV_TESTS_FUZZ_LINE_H_
#define GRADKV_TESTS_FUZZ_LINE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "client/descriptor_socket.h"
#include "gradkv/v1/gradkv.pb.h"
#include "tensor/buffer.h"

namespace gradkv::fuzz {

// A Session stream, which ends without a Close when this is destroyed.
class RawStream {
 public:
  virtual ~RawStream() = default;
  virtual void Write(const v1::Request& request) = 0;
  virtual bool Read(v1::Reply& reply) = 0;
};

// A client that sends whatever it is given, and holds the daemon to the rules for every reply.
class Line {
 public:
  static constexpr uint64_t kSegment = 1;
  static constexpr size_t kSegmentBytes = size_t{256} << 10;

  explicit Line(std::unique_ptr<RawStream> stream) : stream_(std::move(stream)) {}

  // Before the Join, which needs the ticket that this returns.
  std::string ConnectForSegments(const std::string& socket);
  void MapSegment();  // After it.

  // Returns the id that it gave the request. The data goes to `input` if that lies in the segment,
  // and otherwise in `parts`. With `more`, another request comes where the last part should.
  uint64_t Send(v1::Request request, size_t parts = 1);

  // None if the stream has ended, which it may only after a Close, a failed Join or a dismissal.
  std::optional<v1::Reply> Await(uint64_t id);

  v1::Reply Call(v1::Request request);  // It must be answered.

 private:
  void LendSegment(v1::Request& request);
  void CheckSegment();
  bool ReadWholeReply();

  const std::unique_ptr<RawStream> stream_;
  uint64_t last_id_ = 0;
  uint64_t join_id_ = 0;
  std::set<uint64_t> unanswered_;
  std::map<uint64_t, v1::Reply> answered_;
  bool may_end_ = false;

  std::unique_ptr<client::DescriptorSocket> descriptors_;
  Buffer segment_;
  std::string expected_;                            // What the segment holds, but for the outputs.
  std::vector<std::pair<size_t, size_t>> outputs_;  // Offsets and sizes.
};

}  // namespace gradkv::fuzz

#endif  // GRADKV_TESTS_FUZZ_LINE_H_
