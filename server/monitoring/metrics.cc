#include "server/monitoring/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>

#include <exception>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/printable.h"
#include "server/io/endpoints.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// Samples with the same name and labels add up.
struct Sheet {
  void Gauge(const char* name, const char* help, double value) {
    prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels).Increment(value);
  }
  void Counter(const char* name, const char* help, double value) {
    prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add(labels).Increment(
        value);
  }

  prometheus::Registry& registry;
  prometheus::Labels labels;
};

void AddDaemon(const v1::StatusReply& status, prometheus::Registry& registry) {
  const v1::DaemonInfo& self = status.self();
  Sheet{registry, {{"version", self.version()}, {"protocol", absl::StrCat(self.protocol())}}}.Gauge(
      "gradkv_build_info", "The daemon's release.", 1);
  Sheet sheet{registry};
  sheet.Gauge("gradkv_cluster_reachable", "Whether the coordinator or etcd answers.",
              status.coordinator_error().empty() ? 1 : 0);
  sheet.Gauge("gradkv_daemons", "Daemons in the cluster.", status.daemons_size());
  sheet.Gauge("gradkv_connections", "Connected clients.", status.connections());
  sheet.Gauge("gradkv_memory_reserved_bytes", "Reserved for keys, rounds and clients.",
              status.memory_reserved());
  sheet.Gauge("gradkv_memory_limit_bytes", "--memory-limit.", status.memory_limit());
  sheet.Gauge("gradkv_nic_bytes_per_second", "--nic-speed, or 0.", self.nic_bits_per_second() / 8);
  sheet.Counter("gradkv_sent_bytes_total", "Tensor bytes to other daemons.",
                status.traffic().bytes_sent());
  sheet.Counter("gradkv_received_bytes_total", "Tensor bytes from other daemons.",
                status.traffic().bytes_received());
}

// A name's figures are those of its first run in the status, which lists running ones first.
void AddJob(const v1::JobStatus& job, absl::flat_hash_set<std::string>& described,
            prometheus::Registry& registry) {
  const std::string name = Printable(job.name());
  const std::string state =
      absl::AsciiStrToLower(absl::StripPrefix(v1::JobStatus::State_Name(job.state()), "STATE_"));
  // Prometheus has its own use for the label "job".
  Sheet{registry, {{"job_name", name}, {"state", state}}}.Gauge(
      "gradkv_job_state", "Runs of the job in this state.", 1);
  if (job.state() == v1::JobStatus::STATE_FORMING || !described.insert(name).second) return;
  Sheet sheet{registry, {{"job_name", name}}};
  sheet.Gauge("gradkv_job_workers", "Workers on all hosts.", job.world_size());
  sheet.Gauge("gradkv_job_keys", "Keys on this daemon.", job.keys());
  sheet.Counter("gradkv_job_sent_bytes_total", "Tensor bytes to other daemons.", job.bytes_sent());
  sheet.Counter("gradkv_job_received_bytes_total", "Tensor bytes from other daemons.",
                job.bytes_received());
  if (job.elastic()) {
    sheet.Counter("gradkv_job_steps_total", "Committed steps.", job.steps());
    sheet.Gauge("gradkv_job_view", "Grows when workers or daemons come or go.", job.view());
  } else {
    sheet.Counter("gradkv_job_rounds_total", "Completed rounds.", job.rounds());
  }
}

class StatusSamples final : public prometheus::Collectable {
 public:
  explicit StatusSamples(std::function<v1::StatusReply()> status) : status_(std::move(status)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    const v1::StatusReply status = status_();
    prometheus::Registry registry;
    AddDaemon(status, registry);
    absl::flat_hash_set<std::string> described;
    for (const v1::JobStatus& job : status.jobs()) AddJob(job, described, registry);
    return registry.Collect();
  }

 private:
  const std::function<v1::StatusReply()> status_;
};

class PrometheusMetrics final : public Metrics {
 public:
  // Throws if the address cannot be had.
  PrometheusMetrics(const Address& address, Source source)
      : status_(std::make_shared<StatusSamples>(std::move(source.status))),
        exposer_(std::in_place,
                 std::vector<std::string>{"listening_ports", address.ToString(), "num_threads",
                                          "16", "request_timeout_ms", "2000"}),
        port_(exposer_->GetListeningPorts().at(0)) {
    if (source.admits) {
      exposer_->RegisterAuth([admits = std::move(source.admits)](
                                 const std::string& /*user*/,
                                 const std::string& password) { return admits(password); },
                             "gradkv");
    }
    exposer_->RegisterCollectable(status_);
    exposer_->RegisterCollectable(calls_);
  }

  void Stop() override { exposer_.reset(); }

  void Count(const CallRecord& call) override {
    prometheus::Histogram*& seconds = seconds_by_verb_[call.verb];
    if (seconds == nullptr) {
      seconds = &seconds_.Add({{"call", std::string(call.verb)}},
                              std::vector{1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0,
                                          10.0, 30.0, 100.0, 300.0});
    }
    seconds->Observe(absl::ToDoubleSeconds(call.ended - call.begun));
    if (call.code == absl::StatusCode::kOk) return;
    errors_.Add({{"call", std::string(call.verb)}, {"code", absl::StatusCodeToString(call.code)}})
        .Increment();
  }

  int port() const override { return port_; }

 private:
  const std::shared_ptr<StatusSamples> status_;
  const std::shared_ptr<prometheus::Registry> calls_ = std::make_shared<prometheus::Registry>();
  prometheus::Family<prometheus::Histogram>& seconds_ = prometheus::BuildHistogram()
                                                            .Name("gradkv_call_seconds")
                                                            .Help("From a request to its reply.")
                                                            .Register(*calls_);
  prometheus::Family<prometheus::Counter>& errors_ = prometheus::BuildCounter()
                                                         .Name("gradkv_call_errors_total")
                                                         .Help("Calls that failed.")
                                                         .Register(*calls_);
  absl::flat_hash_map<std::string_view, prometheus::Histogram*> seconds_by_verb_;
  std::optional<prometheus::Exposer> exposer_;
  const int port_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Metrics>> Metrics::Serve(const Address& address, Source source) {
  GRADKV_RETURN_IF_ERROR(WithContext("--metrics", CheckBindable(address)));
  try {
    return std::make_unique<PrometheusMetrics>(address, std::move(source));
  } catch (const std::exception& error) {
    return absl::UnavailableError(
        absl::StrCat("--metrics: cannot listen on ", address.ToString(), ": ", error.what()));
  }
}

}  // namespace gradkv
