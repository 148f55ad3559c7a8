#include "server/server.h"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/random/random.h"
#include "absl/synchronization/notification.h"
#include "proto/version.h"
#include "server/api/listener.h"
#include "server/api/session.h"
#include "server/api/translate.h"
#include "server/cluster/coordinator.h"
#include "server/cluster/coordinator_client.h"
#include "server/cluster/etcd/etcd_membership.h"
#include "server/daemon.h"
#include "server/io/endpoints.h"
#include "server/io/grpc_dialer.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// Chunks and gRPC's buffers are allocated and freed at the rate of the network. By default glibc
// would give each back to the kernel, and take page faults on the next.
void KeepFreedChunks() {
  mallopt(M_MMAP_THRESHOLD, 2 * kMaxChunkBytes);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
}

LocalOptions ToLocalOptions(const Config& config) {
  return {.topology = config.topology,
          .devices = config.devices,
          .local_reduce = config.local_reduce,
          .nccl_timeout = config.progress_timeout,
          .note = [](const std::string& line) { spdlog::info("{}", line); },
          .warn = [](const std::string& line) { spdlog::warn("{}", line); }};
}

absl::StatusOr<TcpChoice> ChooseTcpFor(const Config& config) {
  if (config.etcd.urls.empty()) return ChooseTcp(config.listen, config.coordinator);
  // As towards a coordinator, but etcd's port is not ours to take even while it is free.
  GRADKV_ASSIGN_OR_RETURN(TcpChoice tcp, ChooseTcp(config.listen, config.etcd.urls[0].address));
  return TcpChoice{{tcp.candidates.back()}, std::move(tcp.reachable_host)};
}

// Puts the parts together, and takes them apart in the right order.
class Assembly final : public Server, public Handlers {
 public:
  explicit Assembly(Config config)
      : config_(std::move(config)),
        budget_(config_.memory_limit, HostName()),
        pool_(config_.threads),
        loop_(pool_),
        dialer_(NewGrpcDialer(loop_, {config_.token, config_.tls}, config_.liveness_timeout)),
        coordinator_(loop_) {}

  ~Assembly() override {
    if (daemon_) RunAndWait([this] { daemon_->Stop(); });
    listener_.reset();
    RunAndWait([this] { dialer_->HangUp(); });
    if (poller_) poller_->Stop();
    loop_.Stop();
  }

  absl::Status Open() {
    GRADKV_ASSIGN_OR_RETURN(back_end_, LocalBackEnd::Create(ToLocalOptions(config_), pool_));
    GRADKV_ASSIGN_OR_RETURN(const TcpChoice tcp, ChooseTcpFor(config_));
    GRADKV_ASSIGN_OR_RETURN(poller_, Poller::Start(loop_));
    // As one event, so that the first callers wait in the loop's queue until all is in place.
    absl::Status status;
    RunAndWait([&] {
      status = Listen(tcp.candidates);
      if (status.ok()) StartDaemon(tcp.reachable_host);
    });
    return status;
  }

  void WhenIdle(std::function<void()> idle) override {
    loop_.Run([this, idle = std::move(idle)] { daemon_->WhenIdle(idle); });
  }

  void Drain(std::function<void()> done) override {
    loop_.Run([this, done = std::move(done)] { daemon_->Drain(done); });
  }

 private:
  absl::Status Listen(const std::vector<Address>& candidates) {
    const absl::Cleanup restore = [before = umask(S_IRWXG | S_IRWXO)] { umask(before); };
    GRADKV_RETURN_IF_ERROR(ClearSocketPath(config_.socket));
    // Bound first: of two daemons that start at once, only one gets this socket.
    GRADKV_ASSIGN_OR_RETURN(
        descriptors_,
        DescriptorSocket::Open(DescriptorSocketPath(config_.socket), loop_, *poller_));
    Listener::Options options{.socket = config_.socket,
                              .token = config_.token,
                              .liveness_timeout = config_.liveness_timeout};
    for (size_t next = 0;;) {
      if (next < candidates.size()) options.tcp = candidates[next++];
      absl::StatusOr<std::unique_ptr<Listener>> listener = Listener::Start(options, loop_, *this);
      if (!listener.ok() && next < candidates.size()) continue;
      GRADKV_ASSIGN_OR_RETURN(listener_, std::move(listener));
      return absl::OkStatus();
    }
  }

  void StartDaemon(const std::string& reachable_host) {
    v1::DaemonInfo self;
    self.set_id(absl::Uniform<uint64_t>(absl::BitGen()));
    self.set_host(HostName());
    self.set_never_helps(config_.never_help);
    self.set_protocol(kProtocol);
    self.set_version(kVersion);
    self.set_nic_bits_per_second(config_.nic_bits_per_second);
    if (listener_->port() != 0) {
      Address address = config_.advertise.value_or(Address{.host = reachable_host});
      if (address.port == 0) address.port = listener_->port();
      self.set_address(address.ToString());
    }
    spdlog::info("listening on unix:{}{}", config_.socket,
                 self.address().empty() ? "" : ", and reachable at " + self.address());
    // Whoever gives a topology should learn what became of it, even from a quiet daemon.
    spdlog::log(config_.topology ? spdlog::level::warn : spdlog::level::info, "{}",
                back_end_->Describe());

    membership_ = NewMembership();
    daemon_ = std::make_unique<Daemon>(
        Machinery{loop_, *dialer_, *back_end_, budget_, config_.progress_timeout, config_.data_dir,
                  config_.liveness_timeout},
        *membership_, std::move(self), config_.chunk_size);
  }

  std::unique_ptr<Membership> NewMembership() {
    if (!config_.etcd.urls.empty()) {
      return NewEtcdMembership(loop_, config_.etcd, config_.liveness_timeout);
    }
    return std::make_unique<CoordinatorClient>(
        loop_, *dialer_, config_.coordinator.value_or(Address{.path = config_.socket}));
  }

  void RunAndWait(EventLoop::Event event) {
    absl::Notification done;
    loop_.Run([&] {
      std::move(event)();
      done.Notify();
    });
    done.WaitForNotification();
  }

  Receiver<v1::Request> Session(SenderPtr<v1::Reply> sender) override {
    return AcceptSession({loop_, *poller_, *daemon_, *back_end_, budget_, *descriptors_,
                          config_.liveness_timeout, config_.progress_timeout},
                         std::move(sender));
  }

  Receiver<peer::Frame> Link(SenderPtr<v1::Error> sender) override {
    return daemon_->AcceptLink(sender);
  }

  Receiver<peer::Attendance> Attend(SenderPtr<peer::ClusterState> sender) override {
    return coordinator_.Accept(std::move(sender));
  }

  v1::StatusReply Status() override {
    v1::StatusReply reply = daemon_->Describe();
    reply.set_coordinator(config_.coordinator ? config_.coordinator->ToString()
                                              : config_.etcd.SpellUrls());
    return reply;
  }

  void Drop(const std::string& job, Registrar::Done done) override {
    const absl::StatusOr<std::string> name = TranslateJobName(job);
    if (!name.ok()) return std::move(done)(name.status());
    daemon_->Drop(*name,
                  [name = *name, done = std::move(done)](const absl::Status& status) mutable {
                    std::move(done)(WithContext("cannot drop job " + Quote(name), status));
                  });
  }

  const Config config_;
  MemoryBudget budget_;
  ThreadPool pool_;
  std::unique_ptr<LocalBackEnd> back_end_;
  EventLoop loop_;
  const std::unique_ptr<Dialer> dialer_;
  Coordinator coordinator_;
  std::unique_ptr<Poller> poller_;
  std::unique_ptr<DescriptorSocket> descriptors_;
  std::unique_ptr<Membership> membership_;
  std::unique_ptr<Daemon> daemon_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Config config) {
  GRADKV_RETURN_IF_ERROR(config.Validate());
  KeepFreedChunks();
  auto server = std::make_unique<Assembly>(std::move(config));
  GRADKV_RETURN_IF_ERROR(server->Open());
  return server;
}

}  // namespace gradkv
