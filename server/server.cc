#include "server/server.h"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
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
#include "server/io/local_socket.h"
#include "server/monitoring/metrics.h"
#include "server/monitoring/reporter.h"
#include "server/monitoring/trace.h"
#include "server/monitoring/way_trial.h"
#include "server/part_settings.h"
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

// Puts the parts together, and takes them apart in the right order.
class Assembly final : public Server, public Handlers {
 public:
  explicit Assembly(Config config)
      : config_(std::move(config)),
        budget_(config_.memory_limit, HostName(), config_.max_keys),
        pool_(config_.threads),
        loop_(pool_),
        dialer_(NewGrpcDialer(loop_, {config_.token, config_.tls}, config_.liveness_timeout)),
        inquirer_(NewGrpcInquirer(loop_, {config_.token, config_.tls}, config_.liveness_timeout)),
        coordinator_(loop_) {}

  ~Assembly() override {
    if (metrics_) metrics_->Stop();
    RunAndWait([this] {
      serving_ = false;
      if (!daemon_) return;
      listener_->ReportUnhealthy();
      reporter_->Stop();
      daemon_->Stop();
    });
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
      serving_ = status.ok();
      if (serving_) StartDaemon(tcp.reachable_host);
    });
    return status;
  }

  void WhenIdle(std::function<void()> idle) override {
    loop_.Run([this, idle = std::move(idle)] { daemon_->WhenIdle(idle); });
  }

  void Drain(std::function<void()> done) override {
    loop_.Run([this, done = std::move(done)] {
      listener_->ReportUnhealthy();
      daemon_->Drain(done);
    });
  }

 private:
  absl::Status Listen(const std::vector<Address>& candidates) {
    const absl::Cleanup restore = [before = umask(S_IRWXG | S_IRWXO)] { umask(before); };
    GRADKV_RETURN_IF_ERROR(ClearSocketPath(config_.socket));
    // Bound first: of two daemons that start at once, only one gets this socket.
    GRADKV_ASSIGN_OR_RETURN(
        descriptors_,
        DescriptorSocket::Open(DescriptorSocketPath(config_.socket), loop_, *poller_));
    GRADKV_RETURN_IF_ERROR(OpenMonitoring());
    const auto serve = [this](FileDescriptor connection) {
      if (serving_) listener_->ServeLocal(std::move(connection));
    };
    GRADKV_ASSIGN_OR_RETURN(socket_,
                            LocalSocket::Open(config_.socket, SOCK_STREAM, loop_, *poller_, serve));
    Listener::Options options = ToListenerOptions(config_);
    for (size_t next = 0;;) {
      if (next < candidates.size()) options.tcp = candidates[next++];
      absl::StatusOr<std::unique_ptr<Listener>> listener = Listener::Start(options, loop_, *this);
      if (!listener.ok() && next < candidates.size()) continue;
      GRADKV_ASSIGN_OR_RETURN(listener_, std::move(listener));
      return absl::OkStatus();
    }
  }

  absl::Status OpenMonitoring() {
    if (config_.metrics) {
      Metrics::Source source{.status = [this] { return StatusForMetrics(); }};
      if (!config_.insecure) {
        source.admits = std::bind_front(&Guard::Knows, ToListenerOptions(config_).guard);
      }
      GRADKV_ASSIGN_OR_RETURN(metrics_, Metrics::Serve(*config_.metrics, std::move(source)));
      spdlog::info("metrics at http://{}/metrics",
                   Address{.host = config_.metrics->host, .port = metrics_->port()}.ToString());
    }
    if (!config_.trace_dir.empty()) {
      GRADKV_ASSIGN_OR_RETURN(trace_, Trace::Open(config_.trace_dir, loop_));
      spdlog::info("tracing to {}", trace_->path());
    }
    return absl::OkStatus();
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
    if (!self.address().empty()) {
      // Whoever gives an authority may believe that it keeps callers out.
      const bool misleading = config_.insecure && !config_.tls.ca.empty();
      spdlog::log(misleading ? spdlog::level::warn : spdlog::level::info, "security on TCP: {}",
                  DescribeSecurity(config_));
    }
    // Whoever gives a topology should learn what became of it, even from a quiet daemon.
    spdlog::log(config_.topology ? spdlog::level::warn : spdlog::level::info, "{}",
                back_end_->Describe());

    membership_ = NewMembership();
    daemon_ = std::make_unique<Daemon>(
        Machinery{loop_, *dialer_, *back_end_, budget_, traffic_, config_.progress_timeout,
                  config_.data_dir, config_.liveness_timeout},
        *membership_, std::move(self), config_.chunk_size, limits_.jobs());
    reporter_.emplace(loop_, *daemon_, *inquirer_, std::bind_front(&Assembly::Complete, this));
    sessions_.emplace(SessionServices{
        loop_, *poller_, *daemon_, *back_end_, budget_, *descriptors_, config_.liveness_timeout,
        config_.progress_timeout, config_.max_tensor_size.value_or(SIZE_MAX), limits_.connections(),
        metrics_ || trace_ ? std::function([this](CallRecord call) { Record(std::move(call)); })
                           : nullptr});
  }

  // By way of the timer, or the HTTP server's thread would run the loop for as long as it is busy.
  v1::StatusReply StatusForMetrics() {
    v1::StatusReply status;
    absl::Notification done;
    loop_.After(absl::ZeroDuration(), [&] {
      if (reporter_) status = reporter_->Describe();
      done.Notify();
    });
    done.WaitForNotification();
    return status;
  }

  void Record(CallRecord call) {
    if (metrics_) metrics_->Count(call);
    if (trace_) trace_->Add(std::move(call));
  }

  void Complete(v1::StatusReply& reply) const {
    reply.set_coordinator(config_.coordinator ? config_.coordinator->ToString()
                                              : config_.etcd.SpellUrls());
    reply.set_connections(sessions_->count());
    *reply.mutable_limits() = limits_;
    if (!reply.self().address().empty()) reply.set_security(DescribeSecurity(config_));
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

  Receiver<v1::Request> Session(Access access, SenderPtr<v1::Reply> sender) override {
    return sessions_->Accept(access, std::move(sender));
  }

  Receiver<peer::Frame> Link(SenderPtr<v1::Error> sender) override {
    return daemon_->AcceptLink(sender);
  }

  Receiver<peer::Attendance> Attend(SenderPtr<peer::ClusterState> sender) override {
    return coordinator_.Accept(std::move(sender));
  }

  Receiver<peer::Ballast> Absorb(SenderPtr<peer::Receipt> sender) override {
    return AbsorbBallast(daemon_->self(), sender);
  }

  void Hello(const v1::HelloRequest& /*request*/, Respond<v1::HelloReply> respond) override {
    v1::HelloReply reply;
    reply.set_liveness_seconds(absl::ToDoubleSeconds(config_.liveness_timeout));
    reply.set_version(kVersion);
    reply.set_protocol(kProtocol);
    std::move(respond)(std::move(reply));
  }

  void GetStatus(const v1::StatusRequest& request, Respond<v1::StatusReply> respond) override {
    reporter_->GetStatus(request, std::move(respond));
  }

  void Probe(const v1::ProbeRequest& request, Respond<v1::ProbeReply> respond) override {
    reporter_->Probe(request, std::move(respond));
  }

  void DropJob(const v1::DropJobRequest& request, Respond<v1::DropJobReply> respond) override {
    const absl::StatusOr<std::string> name = TranslateJobName(request.job());
    if (!name.ok()) return std::move(respond)(name.status());
    daemon_->Drop(*name,
                  [name = *name, respond = std::move(respond)](const absl::Status& status) mutable {
                    if (status.ok()) return std::move(respond)(v1::DropJobReply());
                    std::move(respond)(WithContext("cannot drop job " + Quote(name), status));
                  });
  }

  const Config config_;
  const v1::Limits limits_ = LimitsOf(config_);
  MemoryBudget budget_;
  Traffic traffic_;
  std::optional<Sessions> sessions_;  // Outlives all that may hold a session.
  ThreadPool pool_;
  std::unique_ptr<LocalBackEnd> back_end_;
  EventLoop loop_;
  const std::unique_ptr<Dialer> dialer_;
  const std::unique_ptr<Inquirer> inquirer_;
  Coordinator coordinator_;
  std::unique_ptr<Poller> poller_;
  std::unique_ptr<DescriptorSocket> descriptors_;
  std::unique_ptr<LocalSocket> socket_;
  std::unique_ptr<Metrics> metrics_;
  std::unique_ptr<Trace> trace_;
  std::unique_ptr<Membership> membership_;
  std::unique_ptr<Daemon> daemon_;
  std::optional<Reporter> reporter_;
  std::unique_ptr<Listener> listener_;
  bool serving_ = false;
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
