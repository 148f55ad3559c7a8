#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/doctor/judge.h"
#include "cli/status_text.h"
#include "proto/address.h"
#include "proto/version.h"

namespace gradkv::cli {
namespace {

// An address that leads each host to itself.
bool StaysOnHost(const std::string& text) {
  const absl::StatusOr<Address> address = Address::Parse(text);
  if (!address.ok()) return false;
  const std::string& host = address->host;
  return host.starts_with("127.") || host == "localhost" || host == "::1" || host == "0.0.0.0" ||
         host == "::";
}

std::string FirstFew(const std::vector<std::string>& names) {
  constexpr size_t kListed = 3;
  if (names.size() <= kListed) return absl::StrJoin(names, ", ");
  return absl::StrCat(absl::StrJoin(names.begin(), names.begin() + kListed, ", "), " and ",
                      names.size() - kListed, " more");
}

std::string AdviceOnContact(const absl::Status& status, std::string_view if_absent) {
  switch (status.code()) {
    case absl::StatusCode::kUnavailable:
      return std::string(if_absent);
    case absl::StatusCode::kDeadlineExceeded:
      return "see whether it is stopped or overloaded, or a firewall drops its port";
    case absl::StatusCode::kUnauthenticated:
      return "use a copy of that daemon's --token-file, or a certificate that its --tls-ca signed";
    case absl::StatusCode::kPermissionDenied:
      return "run this as the daemon's user, or give the --socket or --address of your own";
    case absl::StatusCode::kFailedPrecondition:
      return "upgrade the older of the two programs";
    default:
      return "correct the setting that this names";
  }
}

class ClusterJudge {
 public:
  explicit ClusterJudge(const ClusterFacts& facts) : facts_(facts) {}

  Findings Run() && {
    JudgeContacts();
    JudgeEtcdMembers();
    if (!facts_.status) return std::move(findings_);
    JudgeMembership();
    JudgeVersions();
    JudgeAddresses();
    JudgeWays();
    for (Finding& finding : JudgeBandwidth(facts_)) findings_.push_back(std::move(finding));
    return std::move(findings_);
  }

 private:
  using enum Finding::Level;

  const v1::StatusReply& status() const { return *facts_.status; }

  void Add(Finding::Level level, std::string check, std::string text, std::string advice = "") {
    findings_.push_back({level, std::move(check), std::move(text), std::move(advice)});
  }

  // A daemon that has lost its coordinator may not list itself.
  std::vector<v1::DaemonInfo> Daemons() const {
    std::vector<v1::DaemonInfo> daemons = {status().self()};
    for (const v1::DaemonInfo& daemon : status().daemons()) {
      if (daemon.id() != status().self().id()) daemons.push_back(daemon);
    }
    return daemons;
  }

  void JudgeContact(const char* check, const Contact& contact, std::string_view if_absent) {
    if (contact.status.ok()) return Add(kOk, check, absl::StrCat(contact.address, " answers"));
    Add(kProblem, check, std::string(contact.status.message()),
        AdviceOnContact(contact.status, if_absent));
  }

  void JudgeContacts() {
    JudgeContact("daemon", facts_.daemon,
                 "start it, or correct the flags that lead to it; `gradkv launch` needs no daemon, "
                 "since it starts its own");
    if (!facts_.coordinator) return;
    JudgeContact("coordinator", *facts_.coordinator,
                 "start the daemon on that host with the same --coordinator and TLS flags, and "
                 "open its port to this host");
  }

  void JudgeEtcdMembers() {
    const auto reached = [](const Contact& member) { return member.status.ok(); };
    const bool any = std::ranges::any_of(facts_.etcd, reached);
    for (const Contact& member : facts_.etcd) {
      if (reached(member)) {
        Add(kOk, "etcd", absl::StrCat(member.address, " takes connections"));
      } else {
        Add(any ? kWarning : kProblem, "etcd", std::string(member.status.message()),
            "start that member and open its client port to this host, or correct --etcd");
      }
    }
  }

  void JudgeKeeper(const v1::StatusReply& reply) {
    if (reply.coordinator_error().empty()) return;
    const bool etcd = absl::StrContains(reply.coordinator(), "://");
    Add(kProblem, etcd ? "etcd" : "coordinator",
        absl::StrCat(NameOf(reply.self()), " is out of touch with ", reply.coordinator(), ": ",
                     reply.coordinator_error()),
        etcd ? "see that most of etcd's members run, and check --etcd, --etcd-ca and --etcd-cert"
             : "start the daemon there and open its port; all daemons need the same token, and "
               "certificates that each other's --tls-ca signed");
  }

  void JudgeMembership() {
    const size_t before = findings_.size();
    JudgeKeeper(status());
    for (const v1::StatusReply& other : status().others()) {
      JudgeKeeper(other);
      if (!other.has_error()) continue;
      Add(kProblem, "reach",
          absl::StrCat(NameOf(other.self()), " does not answer ", NameOf(status().self()), ": ",
                       other.error().message()),
          AdviceOnReach(other.self()));
    }
    if (findings_.size() > before) return;
    const size_t count = Daemons().size();
    if (count > 1) return Add(kOk, "cluster", absl::StrCat(count, " daemons"));
    Add(kOk, "cluster", "1 daemon; others join it with --coordinator or the same --etcd");
  }

  void JudgeVersions() {
    std::map<std::string, std::vector<std::string>> others;  // By release.
    for (const v1::DaemonInfo& daemon : Daemons()) {
      if (daemon.version() == kVersion) continue;
      const std::string release = daemon.version().empty() ? "one before 0.1.0" : daemon.version();
      others[absl::StrCat(release, " (protocol ", daemon.protocol(), ")")].push_back(
          NameOf(daemon));
    }
    const std::string own = absl::StrCat(kVersion, " (protocol ", kProtocol, ")");
    if (others.empty()) Add(kOk, "version", "this program and all daemons are " + own);
    for (const auto& [release, names] : others) {
      Add(kWarning, "version",
          absl::StrCat("this program is release ", own, ", but ", FirstFew(names),
                       names.size() == 1 ? " is " : " are ", release),
          "upgrade the older ones; until then a job speaks the oldest protocol of its daemons");
    }
  }

  void JudgeAddresses() {
    std::set<std::string> hosts;
    std::map<std::string, std::vector<std::string>> users;  // By address.
    for (const v1::DaemonInfo& daemon : Daemons()) {
      hosts.insert(daemon.host());
      if (!daemon.address().empty()) users[daemon.address()].push_back(daemon.host());
    }
    const size_t before = findings_.size();
    const std::string& keeper = status().coordinator();
    const bool expects_others =
        !keeper.empty() && !StaysOnHost(keeper) && !absl::StrContains(keeper, "://");
    for (const auto& [address, names] : users) {
      const std::string text = absl::StrCat(
          FirstFew(names), names.size() == 1 ? " advertises " : " all advertise ", address);
      if (names.size() > 1) {
        Add(kProblem, "address", text,
            "give each its own --advertise; a daemon that has just restarted counts twice for a "
            "few seconds");
      } else if (StaysOnHost(address) && (hosts.size() > 1 || expects_others)) {
        Add(hosts.size() > 1 ? kProblem : kWarning, "address",
            text + ", which leads every other host to itself",
            "give it --listen and --advertise with an address that the other hosts reach");
      }
    }
    if (findings_.size() > before) return;
    const std::string& own = status().self().address();
    Add(kOk, "address", own.empty() ? "no TCP, so only this host's workers" : "advertises " + own);
  }

  static std::string AdviceOnReach(const v1::DaemonInfo& daemon) {
    return absl::StrCat("see that the daemon on ", daemon.host(), " runs and that ",
                        daemon.address(),
                        " is open to all hosts and named in its certificate, or give it an "
                        "--advertise that is");
  }

  void JudgeWays() {
    std::map<uint64_t, std::vector<const Way*>> broken;  // By destination.
    std::map<std::string, std::string> untried;          // Why, and the advice.
    double slowest = 0;
    int working = 0;
    for (const Way& way : facts_.ways) {
      const absl::Status& outcome = way.probe.status();
      if (outcome.ok()) {
        slowest = std::max(slowest, way.probe->round_trip_seconds());
        ++working;
      } else if (absl::IsPermissionDenied(outcome)) {
        untried["the token is the read-only one"] = "give --token-file the daemons' own token";
      } else if (absl::IsUnimplemented(outcome)) {
        untried["a daemon's release cannot do that"] = "upgrade it";
      } else {
        broken[way.to.id()].push_back(&way);
      }
    }
    for (const auto& [id, ways] : broken) {
      std::vector<std::string> sources;
      sources.reserve(ways.size());
      for (const Way* way : ways) sources.push_back(NameOf(way->from));
      Add(kProblem, "reach",
          absl::StrCat(FirstFew(sources), " cannot reach ", NameOf(ways[0]->to), ": ",
                       ways[0]->probe.status().message()),
          AdviceOnReach(ways[0]->to));
    }
    for (const auto& [why, advice] : untried) {
      Add(kWarning, "reach", "some ways between daemons were not tried, since " + why, advice);
    }
    if (working == 0) return;
    Add(kOk, "reach",
        absl::StrFormat(
            "%d of %d ways to advertised addresses work, with round trips of up to %.3g ms",
            working, facts_.ways.size(), slowest * 1e3));
  }

  const ClusterFacts& facts_;
  Findings findings_;
};

}  // namespace

Findings JudgeCluster(const ClusterFacts& facts) { return ClusterJudge(facts).Run(); }

}  // namespace gradkv::cli
