// Streams as between two daemons, with their settings and a connection for each direction, but with
// nothing in a message except borrowed bytes.

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/generic/generic_stub_callback.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <malloc.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "proto/channel.h"
#include "tests/bench/players/player.h"

namespace gradkv::bench {
namespace {

constexpr size_t kBulkMessageBytes = 1 << 20;
constexpr absl::Duration kLiveness = absl::Seconds(60);

// One process's part in a turn.
class Traffic {
 public:
  using Write = std::function<void(const grpc::ByteBuffer*)>;

  Traffic(const Seat& seat, Swap swap)
      : swap_(swap),
        rank_(seat.rank),
        outgoing_(seat.elements),
        incoming_(seat.elements),
        bytes_(seat.elements * sizeof(float)),
        message_bytes_(swap == Swap::kRoundTrips ? bytes_ / seat.shapes.size()
                                                 : kBulkMessageBytes) {}

  std::span<float> outgoing() { return outgoing_; }
  std::span<float> incoming() { return incoming_; }

  void Reset(Write write) {
    const absl::MutexLock lock(mutex_);
    write_ = std::move(write);
    sent_ = received_ = 0;
    started_ = false;
    finished_.emplace();
  }

  void Run() {
    Advance([this] { started_ = true; });
    finished_->WaitForNotification();
  }

  void OnWritten() {
    Advance([this] { writing_ = false; });
  }

  // Only one stream calls this, so `received_` stands still meanwhile.
  void OnMessage(const grpc::ByteBuffer& message) {
    CHECK_LE(received_ + message.Length(), bytes_);
    if (swap_ != Swap::kDrop) {
      std::vector<grpc::Slice> slices;
      CHECK(message.Dump(&slices).ok());
      uint8_t* next = reinterpret_cast<uint8_t*>(incoming_.data()) + received_;
      for (const grpc::Slice& slice : slices) next = std::copy(slice.begin(), slice.end(), next);
    }
    Advance([&] { received_ += message.Length(); });
  }

 private:
  bool MaySend() const {
    if (!started_ || writing_ || sent_ == bytes_) return false;
    return swap_ != Swap::kRoundTrips || (rank_ == 0 ? sent_ == received_ : sent_ < received_);
  }

  void Advance(const auto& change) {
    absl::ReleasableMutexLock lock(mutex_);
    change();
    if (MaySend()) {
      const size_t size = std::min(message_bytes_, bytes_ - sent_);
      const grpc::Slice slice(reinterpret_cast<char*>(outgoing_.data()) + sent_, size,
                              grpc::Slice::STATIC_SLICE);
      message_ = grpc::ByteBuffer(&slice, 1);
      sent_ += size;
      writing_ = true;
      lock.Release();
      write_(&message_);
    } else if (started_ && !writing_ && sent_ == bytes_ && received_ == bytes_) {
      finished_->Notify();
    }
  }

  const Swap swap_;
  const int rank_;
  std::vector<float> outgoing_;
  std::vector<float> incoming_;
  const size_t bytes_;
  const size_t message_bytes_;

  absl::Mutex mutex_;
  Write write_;
  grpc::ByteBuffer message_;
  size_t sent_ = 0;
  size_t received_ = 0;
  bool started_ = false;
  bool writing_ = false;
  std::optional<absl::Notification> finished_;
};

template <typename Reactor>
class StreamEnd : public Reactor {
 public:
  explicit StreamEnd(Traffic& traffic) : traffic_(traffic) {}

  void Read() { this->StartRead(&message_); }

  void OnReadDone(bool ok) override {
    if (!ok) return ended.Notify();
    traffic_.OnMessage(message_);
    Read();
  }

  void OnWriteDone(bool ok) override {
    CHECK(ok);
    traffic_.OnWritten();
  }

  absl::Notification ended;

 private:
  Traffic& traffic_;
  grpc::ByteBuffer message_;
};

class ClientEnd : public StreamEnd<grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>> {
 public:
  using StreamEnd::StreamEnd;
  void OnDone(const grpc::Status&) override { done.Notify(); }

  absl::Notification done;
};

class BareGrpc : public Player, grpc::CallbackGenericService {
 public:
  BareGrpc(const Seat& seat, Swap swap)
      : swap_(swap),
        answers_(swap == Swap::kRoundTrips && seat.rank == 1),
        own_(seat.PoolOf(seat.rank)),
        theirs_(seat.PoolOf(1 - seat.rank)),
        traffic_(seat, swap) {
    // A link's target appears whole, unlike a file's contents.
    const auto link = [&](int rank) { return seat.folder + "/port-" + std::to_string(rank); };
    std::filesystem::create_symlink(std::to_string(Listen()), link(seat.rank));
    while (!std::filesystem::is_symlink(link(1 - seat.rank))) absl::SleepFor(absl::Milliseconds(5));
    Call(std::stoi(std::filesystem::read_symlink(link(1 - seat.rank))));
    called_.WaitForNotification();
  }

  ~BareGrpc() override {
    client_end_.StartWritesDone();
    server_end_.ended.WaitForNotification();
    server_end_.Finish(grpc::Status::OK);
    client_end_.done.WaitForNotification();
    server_->Shutdown();
  }

  void Prepare(uint64_t seed) override {
    own_.Fill(traffic_.outgoing(), seed);
    traffic_.Reset([this](const grpc::ByteBuffer* message) {
      answers_ ? server_end_.StartWrite(message) : client_end_.StartWrite(message);
    });
  }

  void Run() override { traffic_.Run(); }

  // Run has counted the bytes.
  bool Check(uint64_t seed) override {
    return swap_ == Swap::kDrop || theirs_.Matches(traffic_.incoming(), seed);
  }

 private:
  class ServerEnd : public StreamEnd<grpc::ServerGenericBidiReactor> {
   public:
    using StreamEnd::StreamEnd;
    void OnDone() override {}
  };

  int Listen() {
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : KeepaliveArguments(kLiveness)) {
      builder.AddChannelArgument(name, value);
    }
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    int port = 0;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
    server_ = builder.RegisterCallbackGenericService(this).BuildAndStart();
    CHECK(server_ != nullptr);
    return port;
  }

  void Call(int port) {
    const auto address = Address::Parse("127.0.0.1:" + std::to_string(port));
    CHECK_OK(address);
    grpc::GenericStubCallback(OpenChannel(*address, {}, kLiveness, /*pings=*/false))
        .PrepareBidiStreamingCall(&context_, "/Bare/Swap", {}, &client_end_);
    client_end_.Read();
    client_end_.StartCall();
  }

  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext*) override {
    server_end_.Read();
    called_.Notify();
    return &server_end_;
  }

  const Swap swap_;
  const bool answers_;
  const Pool own_;
  const Pool theirs_;
  Traffic traffic_;
  ServerEnd server_end_{traffic_};
  ClientEnd client_end_{traffic_};
  grpc::ClientContext context_;
  absl::Notification called_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

std::unique_ptr<Player> NewBareGrpc(const Seat& seat, Swap swap) {
  // As in the daemon. Otherwise gRPC's buffers go back to the system, and fault in again.
  mallopt(M_MMAP_THRESHOLD, 4 * kBulkMessageBytes);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  return std::make_unique<BareGrpc>(seat, swap);
}

}  // namespace gradkv::bench
