#include "tests/fuzz/line.h"

#include <cstring>

#include "proto/convert.h"
#include "tests/fuzz/campaign.h"

namespace gradkv::fuzz {
namespace {

void CheckError(const absl::Status& error) {
  Require(!error.ok() && !error.message().empty() && !absl::IsInternal(error) &&
              !absl::IsUnknown(error),
          "an error has a cause that the protocol names", error.ToString());
}

void CheckResult(const v1::Reply& reply) {
  size_t bytes = 0;
  for (const v1::TensorSpec& tensor : reply.tensors()) {
    const absl::StatusOr<TensorSpec> spec = FromProto(tensor);
    RequireOk(spec.status(), "a result has a valid shape");
    bytes += spec->bytes();
  }
  const size_t given = reply.has_segment() ? reply.segment().size() : reply.data().size();
  Require(reply.tensors().empty() || given == 0 || given == bytes, "a result fits its shape");
  Require(std::string(reply.data()).find(std::string(8, kUnwritten)) == std::string::npos,
          "a result has no bytes that were never written");
}

}  // namespace

std::string Line::ConnectForSegments(const std::string& socket) {
  descriptors_ = client::DescriptorSocket::Connect(socket, absl::Minutes(10)).value();
  return descriptors_->ticket();
}

void Line::MapSegment() {
  v1::Request request;
  request.mutable_allocate()->set_size(kSegmentBytes);
  RequireOk(FromProto(Call(request).error()), "a worker gets its segment");
  segment_ = descriptors_->Map(kSegment, kSegmentBytes).value();
  expected_.resize(kSegmentBytes);
}

void Line::LendSegment(v1::Request& request) {
  const auto holds = [this](const v1::SharedRange& range, size_t bytes) {
    return range.segment() == kSegment && range.offset() < segment_.size() &&
           bytes <= segment_.size() - range.offset();
  };
  // An earlier call may still be reading the same bytes.
  if (holds(request.input(), request.data().size()) && unanswered_.empty()) {
    const std::string data(request.data());
    expected_.replace(request.input().offset(), data.size(), data);
    std::memcpy(segment_.data() + request.input().offset(), data.data(), data.size());
    request.clear_data();
  } else if (holds(request.input(), request.data().size())) {
    request.clear_input();
  }
  const absl::StatusOr<TensorSpec> spec = FromProto(request.tensor());
  if (spec.ok() && holds(request.output(), spec->bytes())) {
    outputs_.emplace_back(request.output().offset(), spec->bytes());
  }
}

void Line::CheckSegment() {
  const std::string_view actual(reinterpret_cast<const char*>(segment_.data()), segment_.size());
  for (const auto& [offset, size] : std::exchange(outputs_, {})) {
    expected_.replace(offset, size, actual.substr(offset, size));
  }
  Require(actual == expected_, "the daemon writes to a segment only at a call's output");
}

uint64_t Line::Send(v1::Request request, size_t parts) {
  LendSegment(request);
  const uint64_t id = ++last_id_;
  unanswered_.insert(id);
  if (request.has_join() && join_id_ == 0) join_id_ = id;
  may_end_ |= request.has_close();
  // These are answered at once, and a further part would be a request with no call.
  if (request.has_join() || request.has_allocate() || request.has_release() ||
      request.has_create_event() || request.call_case() == v1::Request::CALL_NOT_SET) {
    parts = 1;
  }
  const bool broken_off = request.more();
  const absl::Cord data = request.data();
  const size_t step = data.size() / parts + 1;
  for (size_t part = 0; part < parts; ++part, request.Clear()) {
    request.set_id(id);
    request.set_data(data.Subcord(part * step, step));
    request.set_more(broken_off || part + 1 < parts);
    stream_->Write(request);
  }
  if (broken_off) Send({});
  return id;
}

bool Line::ReadWholeReply() {
  v1::Reply reply;
  if (!stream_->Read(reply)) return false;
  for (v1::Reply part; reply.more(); reply.set_more(part.more())) {
    if (!stream_->Read(part)) return false;
    Require(part.id() == reply.id(), "the parts of a reply follow one another");
    absl::Cord data = reply.data();
    data.Append(part.data());
    reply.set_data(data);
    reply.mutable_keys()->MergeFrom(part.keys());
  }
  Require(unanswered_.erase(reply.id()) == 1, "a call is answered once", reply.error().message());
  reply.has_error() ? CheckError(FromProto(reply.error())) : CheckResult(reply);
  may_end_ |= reply.dismissed() || (reply.id() == join_id_ && reply.has_error());
  if (unanswered_.empty()) CheckSegment();
  answered_[reply.id()] = std::move(reply);
  return true;
}

std::optional<v1::Reply> Line::Await(uint64_t id) {
  while (!answered_.contains(id)) {
    if (ReadWholeReply()) continue;
    Require(may_end_, "a session does not end without a reason");
    return std::nullopt;
  }
  return std::move(answered_.extract(id).mapped());
}

v1::Reply Line::Call(v1::Request request) {
  std::optional<v1::Reply> reply = Await(Send(std::move(request)));
  Require(reply.has_value(), "a call is answered");
  return *std::move(reply);
}

}  // namespace gradkv::fuzz
