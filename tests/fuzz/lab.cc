#include "tests/fuzz/lab.h"

#include <google/protobuf/text_format.h>
#include <grpcpp/client_context.h>

#include <cstdlib>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gradkv/v1/gradkv.grpc.pb.h"
#include "proto/channel.h"
#include "proto/convert.h"
#include "server/server.h"
#include "tests/fuzz/campaign.h"

namespace gradkv::fuzz {
namespace {

constexpr char kBystander[] = "bystander";
constexpr char kBystandersValue[] = "0123456789abcdef";
constexpr absl::Duration kLiveness = absl::Minutes(10);

class GrpcRawStream final : public RawStream {
 public:
  explicit GrpcRawStream(v1::Store::Stub& stub) : stream_(stub.Session(&context_)) {}

  ~GrpcRawStream() override {
    context_.TryCancel();
    for (v1::Reply reply; Read(reply);) {
    }
    stream_->Finish();
  }

  void Write(const v1::Request& request) override { stream_->Write(request); }
  bool Read(v1::Reply& reply) override { return stream_->Read(&reply); }

 private:
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::ClientReaderWriter<v1::Request, v1::Reply>> stream_;
};

void AwaitState(const auto& reached, const auto& describe, std::string_view rule) {
  for (const absl::Time end = absl::Now() + absl::Minutes(1); !reached();) {
    if (absl::Now() > end) Require(false, rule, describe());
    absl::SleepFor(absl::Milliseconds(2));
  }
}

}  // namespace

struct Lab::Host {
  std::unique_ptr<Server> server;
  std::unique_ptr<v1::Store::Stub> stub;
};

v1::Request ParseRequest(const std::string& text) {
  v1::Request request;
  Require(google::protobuf::TextFormat::ParseFromString(text, &request), "a seed parses", text);
  return request;
}

Lab::Lab() {
  std::string folder = "/tmp/fuzz-XXXXXX";  // Short, because a socket's path must be.
  Require(mkdtemp(folder.data()) != nullptr, "the fuzzer gets a folder");
  folder_ = folder;
  std::filesystem::create_directory(folder_ / "outside");
  std::filesystem::create_directory(data_dir());
  for (int host = 0; host < kHosts; ++host) Start(host);
  const auto describe = [this] { return Status(0).ShortDebugString(); };
  AwaitState([this] { return Status(1).daemons_size() == kHosts; }, describe, "the daemons meet");

  v1::Request init = ParseRequest("init { key: 'w' } tensor { dtype: DTYPE_INT32 shape: 4 }");
  init.set_data(kBystandersValue);
  CallBystander("rank: 0 world_size: 1 keep: true", init);
  AwaitState([this] { return Status(0).jobs(0).state() == v1::JobStatus::STATE_KEPT; }, describe,
             "a job is kept");
  for (int host = 0; host < kHosts; ++host) idle_memory_[host] = Status(host).memory_reserved();
  Reset();
}

Lab::~Lab() {
  for (int host = kHosts - 1; host >= 0; --host) hosts_[host].reset();
  std::filesystem::remove_all(folder_);
}

void Lab::Start(int host) {
  Config config{.socket = socket(host),
                .listen = Address{.host = "127.0.0.1"},
                .token = folder_.filename(),
                .never_help = true,
                .data_dir = data_dir(),
                .memory_limit = kMemoryLimit,
                .threads = 2,
                .chunk_size = 4096,  // As in the sample checkpoint, whose residuals then load.
                .liveness_timeout = kLiveness,
                .progress_timeout = absl::Seconds(1)};
  if (host > 0) config.coordinator = Address::Parse(Status(0).self().address()).value();
  absl::StatusOr<std::unique_ptr<Server>> server = Server::Start(std::move(config));
  RequireOk(server.status(), "a daemon starts");
  hosts_[host] = std::make_unique<Host>(
      *std::move(server), v1::Store::NewStub(OpenChannel({.path = socket(host)}, {}, kLiveness)));
}

std::string Lab::socket(int host) const { return folder_ / absl::StrCat(host, ".sock"); }

std::unique_ptr<Line> Lab::OpenLine(int host) const {
  return std::make_unique<Line>(std::make_unique<GrpcRawStream>(*hosts_[host]->stub));
}

v1::StatusReply Lab::Status(int host) const {
  grpc::ClientContext context;
  v1::StatusReply reply;
  RequireOk(FromGrpc(hosts_[host]->stub->GetStatus(&context, {}, &reply)), "a daemon answers");
  return reply;
}

v1::Reply Lab::CallBystander(const std::string& join, const v1::Request& request) const {
  const std::unique_ptr<Line> line = OpenLine(0);
  line->Call(ParseRequest(absl::StrCat("join { job: '", kBystander, "' ", join, " }")));
  v1::Reply reply = line->Call(request);
  RequireOk(FromProto(reply.error()), "another job goes on");
  line->Call(ParseRequest("close {}"));
  return reply;
}

bool Lab::IsIdle(int host) const {
  const v1::StatusReply status = Status(host);
  bool idle = status.memory_reserved() <= idle_memory_[host];
  for (const v1::JobStatus& job : status.jobs()) {
    if (job.name() == kBystander) continue;
    idle = false;
    grpc::ClientContext context;
    v1::DropJobRequest request;
    request.set_job(job.name());
    v1::DropJobReply reply;
    hosts_[host]->stub->DropJob(&context, request, &reply);  // Refused while the job is ending.
  }
  return idle;
}

void Lab::Reset() const {
  AwaitState([this] { return IsIdle(0) && IsIdle(1); },
             [this] { return Status(0).ShortDebugString() + "\n" + Status(1).ShortDebugString(); },
             "a job without workers ends, and frees its memory");
  Require(CallBystander("", ParseRequest("pull { key: 'w' }")).data() == kBystandersValue,
          "another job's key stays as it is");

  namespace fs = std::filesystem;
  constexpr int kEntries = 2 + 2 * kHosts;  // Two folders, and the daemons' sockets.
  Require(fs::is_empty(folder_ / "outside") &&
              std::distance(fs::directory_iterator(folder_), {}) == kEntries,
          "nothing is written outside the data dir");
  fs::remove_all(data_dir());
  fs::create_directory(data_dir());
  fs::create_directory_symlink("../outside", data_dir() / "link");
}

}  // namespace gradkv::fuzz
