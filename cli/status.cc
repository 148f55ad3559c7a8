#include "cli/status.h"

#include <google/protobuf/json/json.h>

#include <iostream>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "cli/text.h"
#include "gradkv/v1/gradkv.pb.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

void PrintRow(std::string_view label, const auto&... text) {
  std::cout << absl::StrFormat("%-14s%s\n", label, Printable(absl::StrCat(text...)));
}

std::string Describe(const v1::DaemonInfo& daemon) {
  std::string text = daemon.host();
  if (!daemon.address().empty()) absl::StrAppend(&text, " at ", daemon.address());
  if (daemon.nic_bits_per_second() > 0) {
    absl::StrAppend(&text, ", ", FormatBitsPerSecond(daemon.nic_bits_per_second()));
  }
  return text;
}

void PrintJob(const v1::JobStatus& job) {
  const std::string state =
      absl::AsciiStrToLower(absl::StripPrefix(v1::JobStatus::State_Name(job.state()), "STATE_"));
  std::cout << "\njob \"" << Printable(job.name()) << (job.elastic() ? "\", elastic\n" : "\"\n");
  PrintRow("  state", state, job.detail().empty() ? "" : ": ", job.detail());
  if (job.elastic()) {
    PrintRow("  view", job.view());
    PrintRow("  steps", job.steps(), " committed");
  }
  PrintRow("  world size", job.world_size());
  PrintRow("  ranks here",
           job.local_ranks().empty() ? "none" : absl::StrJoin(job.local_ranks(), ", "));
  PrintRow("  sums here", absl::StrFormat("%.3g%% of each tensor", 100 * job.owned_share()));
  PrintRow("  keys", job.keys());
  PrintRow("  rounds", job.rounds());
  PrintRow("  network", FormatBytes(job.bytes_sent()), " sent, ", FormatBytes(job.bytes_received()),
           " received");
}

void PrintText(const v1::StatusReply& status) {
  PrintRow("daemon", Describe(status.self()));
  PrintRow("local reduce", status.local_reduce());
  PrintRow("memory", FormatBytes(status.memory_reserved()), " reserved of ",
           FormatBytes(status.memory_limit()));
  if (!status.coordinator().empty()) {
    PrintRow(absl::StrContains(status.coordinator(), "://") ? "etcd" : "coordinator",
             status.coordinator(), status.coordinator_error().empty() ? "" : ", out of reach: ",
             status.coordinator_error());
  }
  PrintRow("daemons", status.daemons_size());
  for (const v1::DaemonInfo& daemon : status.daemons()) {
    PrintRow("", Describe(daemon), daemon.id() == status.self().id() ? " (this one)" : "");
  }
  PrintRow("jobs", status.jobs_size());
  for (const v1::JobStatus& job : status.jobs()) PrintJob(job);
}

absl::Status PrintJson(const v1::StatusReply& status) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = true;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  std::string json;
  GRADKV_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(status, &json, options));
  std::cout << json;
  return absl::OkStatus();
}

}  // namespace

absl::Status PrintStatus(const Endpoint& endpoint, bool json) {
  GRADKV_ASSIGN_OR_RETURN(const v1::StatusReply status, GetStatus(endpoint));
  if (json) return PrintJson(status);
  PrintText(status);
  return absl::OkStatus();
}

}  // namespace gradkv::cli
