#include "server/exchange/peer_links.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/version.h"

namespace gradkv {
namespace {

struct DialledLink final : Sender<peer::Frame> {
  void Send(peer::Frame frame) override { frames.push_back(std::move(frame)); }
  void Close(const absl::Status& status) override { closed = status; }

  bool watched = false;
  Receiver<v1::Error> receiver;
  std::vector<peer::Frame> frames;
  std::optional<absl::Status> closed;
};

class Links : public testing::Test, public Dialer {
 protected:
  static View ViewOf(int hosts, uint32_t protocol = kProtocol) {
    peer::View view;
    view.set_job("job");
    view.set_chunk_bytes(64);
    for (int i = 0; i < hosts; ++i) {
      peer::View::Host& host = *view.add_hosts();
      host.mutable_daemon()->set_id(100 + i);
      host.mutable_daemon()->set_address(absl::StrCat("h", i, ":7070"));
      host.mutable_daemon()->set_protocol(protocol);
      host.set_share(1.0 / hosts);
      host.add_workers()->set_rank(i);
    }
    return View::Parse(view).value();
  }

  static peer::Message PartialWith(int priority) {
    peer::Message message;
    message.mutable_partial();
    message.set_priority(priority);
    return message;
  }

  void Open(PeerLinks& links, const View& view, HostId self) {
    links.Open(view, self, *this,
               {.lost = [this](HostId host, auto) { lost_.push_back(host); },
                .failed = [](const absl::Status&) {},
                .closed = [] {}});
  }

  // Over all the hosts.
  size_t DialledAtOpen(const View& view) {
    dialled_.clear();
    for (const HostId host : view.hosts()) {
      PeerLinks links;
      Open(links, view, host);
    }
    return dialled_.size();
  }

  SenderPtr<peer::Frame> Link(const Address&, bool watched, Receiver<v1::Error> receiver) override {
    const auto link = dialled_.emplace_back(std::make_shared<DialledLink>());
    link->watched = watched;
    link->receiver = std::move(receiver);
    return link;
  }
  SenderPtr<peer::Attendance> Attend(const Address&, Receiver<peer::ClusterState>) override {
    return nullptr;
  }
  SenderPtr<v1::Request> Session(const Address&, Receiver<v1::Reply>) override { return nullptr; }
  void HangUp() override {}

  std::vector<std::shared_ptr<DialledLink>> dialled_;
  std::vector<HostId> lost_;
};

TEST_F(Links, GrowWithTheHostsIfThereIsAHub) {
  for (const int hosts : {8, 64}) {
    EXPECT_EQ(DialledAtOpen(ViewOf(hosts)), 2 * (hosts - 1));
    EXPECT_TRUE(std::ranges::all_of(dialled_, &DialledLink::watched));
  }
}

TEST_F(Links, OfReleasedDaemonsAreAMeshAndAllBringTheView) {
  EXPECT_EQ(DialledAtOpen(ViewOf(8, /*protocol=*/0)), 2 * 8 * 7);
  for (const auto& link : dialled_) EXPECT_EQ(link->frames.at(0).view().hosts_size(), 8);
}

TEST_F(Links, BetweenSpokesAreDialledOnFirstUseAndWithoutTheView) {
  PeerLinks links;
  Open(links, ViewOf(8), HostId{3});
  peer::Message vote;
  vote.mutable_vote();
  for (const peer::Message& message : {PartialWith(0), vote, PartialWith(0)}) {
    links.Send(HostId{5}, message);
  }
  ASSERT_EQ(dialled_.size(), 2);
  EXPECT_FALSE(dialled_[1]->watched);
  ASSERT_EQ(dialled_[1]->frames.size(), 4);
  EXPECT_EQ(dialled_[1]->frames[0].view().hosts_size(), 0);
  EXPECT_EQ(dialled_[1]->frames[0].daemon(), 105);

  links.Send(HostId{5}, PartialWith(1));
  EXPECT_EQ(dialled_.size(), 3);
  dialled_[1]->receiver.on_end(absl::UnavailableError("reset"));
  EXPECT_THAT(lost_, testing::ElementsAre(HostId{5}));
}

TEST_F(Links, DeliverTheLastSmallMessagesAndThenDialNoMore) {
  PeerLinks links;
  Open(links, ViewOf(8), HostId{3});
  links.Send(HostId{5}, PartialWith(0));
  links.Close(absl::OkStatus());
  links.Send(HostId{6}, PartialWith(0));
  links.Watch(HostId{6});
  ASSERT_EQ(dialled_.size(), 2);
  EXPECT_EQ(dialled_[0]->closed, absl::OkStatus());
  EXPECT_EQ(dialled_[1]->closed, absl::CancelledError());
  for (const auto& link : dialled_) link->receiver.on_end(*link->closed);
  EXPECT_THAT(lost_, testing::IsEmpty());
  EXPECT_FALSE(links.open());
}

}  // namespace
}  // namespace gradkv
