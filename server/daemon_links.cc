// The part of Daemon that leads other daemons' links to their jobs.

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/daemon.h"
#include "server/exchange/fragments.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

bool IsAddressedTo(uint64_t daemon, const peer::Frame& first) {
  const auto& hosts = first.view().hosts();
  if (hosts.empty()) return first.daemon() == daemon;
  return first.to() < static_cast<size_t>(hosts.size()) &&
         hosts[static_cast<int>(first.to())].daemon().id() == daemon;
}

}  // namespace

struct Daemon::InboundLink {
  SenderPtr<v1::Error> sender;
  bool attached = false;
  std::weak_ptr<Job> job;
  std::weak_ptr<ElasticRun> elastic;
  HostId from{};
  Reassembly reassembly;
  std::vector<peer::Frame> waiting;  // For its run to start here, or an afterlife's to end.
};

Receiver<peer::Frame> Daemon::AcceptLink(const SenderPtr<v1::Error>& sender) {
  const auto link = std::make_shared<InboundLink>(sender);
  // The sender notices if a link breaks, and so do those that watch it, on their own links.
  return {.on_message = [this, link](peer::Frame frame) { OnFrame(link, std::move(frame)); },
          .on_end =
              [this, link](const absl::Status&) {
                early_links_.erase(link);
                link->sender->Close(absl::OkStatus());
              }};
}

void Daemon::OnFrame(const std::shared_ptr<InboundLink>& link, peer::Frame frame) {
  if (!link->waiting.empty()) return link->waiting.push_back(std::move(frame));
  if (!link->attached) {
    if (!IsAddressedTo(self_.id(), frame)) {
      link->attached = true;
      return link->sender->Close(absl::NotFoundError(absl::StrCat(
          "another daemon, on ", self_.host(),
          ", answers at that address: it was restarted, or its --advertise is wrong")));
    }
    if (Postpone(link, frame.view())) return link->waiting.push_back(std::move(frame));
    link->attached = true;
    link->from = HostId{frame.from()};
    Attach(*link, frame.view());
  }
  if (const absl::Status whole = link->reassembly.Apply(frame); !whole.ok()) {
    return link->sender->Close(whole);
  }
  if (const std::shared_ptr<Job> job = link->job.lock()) {
    job->OnFrame(link->from, std::move(frame));
  } else if (const std::shared_ptr<ElasticRun> run = link->elastic.lock()) {
    run->OnFrame(link->from, std::move(frame));
  }
}

// False if the link can be attached now.
bool Daemon::Postpone(const std::shared_ptr<InboundLink>& link, const peer::View& view) {
  const RunId id(view.job(), view.incarnation());
  if (const auto run = running_.find(id); run != running_.end()) {
    if (view.afterlife()) run->second->WhenOver([this, link] { Resume(link); });
    return view.afterlife();
  }
  if (!view.hosts().empty() || view.has_elastic() || endings_.contains(id)) {
    return false;
  }
  early_links_[link] = id;
  return true;
}

void Daemon::Resume(const std::shared_ptr<InboundLink>& link) {
  for (peer::Frame& frame : std::exchange(link->waiting, {})) OnFrame(link, std::move(frame));
}

void Daemon::ResumeEarlyLinks(const RunId& id) {
  std::erase_if(early_links_, [&](const auto& entry) {
    if (entry.second == id) machinery_.loop.Run([this, link = entry.first] { Resume(link); });
    return entry.second == id;
  });
}

void Daemon::Attach(InboundLink& link, const peer::View& view) {
  if (view.has_elastic()) {
    const std::shared_ptr<ElasticRun> run = elastic_.Find(view.job());
    if (!run) return link.sender->Close(absl::NotFoundError("it has left the job"));
    link.elastic = run;
    return run->AddInbound(link.sender);
  }
  const absl::StatusOr<std::shared_ptr<Job>> found =
      view.afterlife() ? FindAfterlife(view) : FindOrStart(view);
  if (!found.ok()) return ReportFailure(*link.sender, found.status());
  if (*found == nullptr) return;
  if (Number(link.from) >= (*found)->view().hosts().size()) {
    return link.sender->Close(absl::NotFoundError("the sender is not in the view"));
  }
  (*found)->AddInbound(link.sender);
  link.job = *found;
}

absl::StatusOr<std::shared_ptr<Job>> Daemon::FindAfterlife(const peer::View& view) {
  GRADKV_RETURN_IF_ERROR(stopped_);
  const auto kept = kept_.find(view.job());
  if (kept != kept_.end() && kept->second->incarnation() == view.incarnation()) {
    return kept->second->Afterlife();
  }
  return absl::UnavailableError(
      absl::StrCat("the daemon on ", self_.host(), " has dropped the kept job, or runs it again"));
}

}  // namespace gradkv
