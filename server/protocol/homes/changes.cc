#include "server/protocol/homes/changes.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "proto/convert.h"
#include "server/protocol/homes/packed_push.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

// The change that the errand asks for, as its backup is to hear of it.
peer::Errand::Mirror MirrorOf(const Visit& visit) {
  if (visit.errand().has_mirror()) return visit.errand().mirror();
  peer::Errand::Mirror mirror;
  *mirror.mutable_push() = visit.errand().push();
  mirror.set_deletes(visit.errand().has_delete_rows());
  if (visit.key->optimizer()) *mirror.mutable_optimizer() = ToProto(*visit.key->optimizer());
  mirror.set_update(visit.key->NextStep());
  return mirror;
}

std::shared_ptr<void> WhenDropped(auto run) {
  return {nullptr, [run = std::move(run)](void*) { run(); }};
}

}  // namespace

struct Changes::RowChange {
  absl::Status status;
  PartSet changed;
  Copies copies;
};

void Changes::Begin(const VisitPtr& visit) {
  const peer::Errand& errand = visit->errand();
  if (errand.has_set_optimizer() || errand.has_follow_optimizer()) return SetOptimizer(visit);
  const bool table = visit->key->table() != nullptr;
  // After a change of view, a push may be in some of this home's shards and not in others.
  const PartSet applied = visit->key->custody().Applied(errand.push().retry_id());
  const PartSet left = (table ? directory_.ShardsAt(context_.self()) : kTheValue) & ~applied;
  if (applied.any() && left.none()) {
    // The first time's copies may still be on their way.
    PassOn(visit, {}, [this, visit](const absl::Status& status) {
      Reply(*visit, status, visit->key->version());
    });
    return turns_.End(*visit->key);
  }
  if (errand.has_push() && !errand.push().has_weight()) return Finish(visit, {});
  table ? ChangeRows(visit, left) : PushValue(visit);
}

// Two callers' optimizers thus reach all homes in the same order.
void Changes::SetOptimizer(const VisitPtr& visit) {
  const peer::Errand& errand = visit->errand();
  const v1::Optimizer& wanted =
      errand.has_set_optimizer() ? errand.set_optimizer() : errand.follow_optimizer();
  const auto optimizer = FromProto(wanted, visit->key->spec().dtype);
  const absl::Status status =
      optimizer.ok() && *optimizer ? visit->key->SetOptimizer(**optimizer) : optimizer.status();
  if (!status.ok() || errand.has_follow_optimizer()) return End(visit, status);
  Copies copies;
  std::ranges::remove_copy(directory_.homes(), std::back_inserter(copies.hosts), context_.self());
  Letter letter;
  *letter.errand().mutable_follow_optimizer() = wanted;
  copies.letters.assign(copies.hosts.size(), letter);
  PassOn(visit, std::move(copies), [this, visit](const absl::Status& all) { End(visit, all); });
}

// A push that has been applied is finished even if the job has failed meanwhile, for a kept key
// outlives the job.
void Changes::PushValue(const VisitPtr& visit) {
  StoredKey& key = *visit->key;
  const absl::Cord& data = visit->request.letter.data;
  const peer::Errand::Mirror mirror = MirrorOf(*visit);
  Copies copies;
  if (!visit->errand().has_mirror() && directory_.placements().size() > 1) {
    copies.hosts = {directory_.HoldersOf(visit->request.id.name, key.definition(), 0).back()};
    *copies.letters.emplace_back(Letter{.data = data}).errand().mutable_mirror() = mirror;
  }
  auto finish = WhenDropped([visit, id = mirror.push().retry_id()] { visit->key->FinishPush(id); });
  context_.Produce(
      key.spec().bytes(),
      [&key, &data, update = key.BeginUpdate(), push = mirror.push()] {
        if (IsPacked(key.definition(), push.rank(), push.retry_id())) {
          return Unpack(key.definition(), data, [&](size_t offset, const absl::Cord& block) {
            update.Apply(offset, block);
          });
        }
        if (!data.empty()) update.Apply(0, data);
        return absl::OkStatus();
      },
      [this, visit, copies = std::move(copies),
       finish = std::move(finish)](const absl::Status& unpacked) mutable {
        finish.reset();
        if (!unpacked.ok()) return context_.FailOnMalformed(visit->request.from, "push");
        Finish(visit, std::move(copies));
      });
}

void Changes::ChangeRows(const VisitPtr& visit, const PartSet& shards) {
  StoredKey& key = *visit->key;
  const peer::Errand::Mirror mirror = MirrorOf(*visit);
  const auto optimizer = FromProto(mirror.optimizer(), key.spec().dtype);
  if (!optimizer.ok()) return context_.FailOnMalformed(visit->request.from, "errand");
  const bool at_home = !visit->errand().has_mirror();
  const bool in_part = at_home && shards != directory_.ShardsAt(context_.self());
  const auto change = std::make_shared<RowChange>();
  auto finish = WhenDropped([visit, change, shards, at_home, in_part, mirror] {
    if (!change->status.ok()) return;
    if (at_home && !in_part && !mirror.deletes()) visit->key->CountStep();
    visit->key->custody().CountChange(change->changed);
    visit->key->custody().NoteApplied(mirror.push().retry_id(), at_home ? shards : change->changed);
  });
  const Letter& letter = visit->request.letter;
  context_.Compute(
      letter.data.size(),
      [this, &key, &letter, change, shards, at_home, in_part, mirror,
       update = key.RowUpdate(*optimizer, mirror.update())] {
        RowList rows{letter.Flat(), mirror.deletes() ? 0 : key.spec().bytes()};
        if (in_part) rows = RowsIn(rows, shards);
        if (mirror.deletes()) {
          key.table()->Erase(rows);
        } else {
          change->status = update(rows);
        }
        if (!context_.view().elastic()) return;
        change->changed = ShardsOf(rows);
        if (at_home) change->copies = ForBackups(rows, mirror);
      },
      [this, visit, change, finish = std::move(finish)]() mutable {
        finish.reset();
        change->status.ok() ? Finish(visit, std::move(change->copies)) : End(visit, change->status);
      });
}

Changes::Copies Changes::ForBackups(const RowList& rows, const peer::Errand::Mirror& mirror) const {
  Copies copies;
  if (directory_.placements().size() == 1) return copies;
  const std::vector<RowList> parts = SplitRows(rows, directory_.placements().back());
  for (const HostId host : directory_.homes()) {
    const RowList& part = parts[Number(host)];
    if (part.count() == 0) continue;
    copies.hosts.push_back(host);
    *copies.letters.emplace_back(Letter{.data = part.bytes.Lend()}).errand().mutable_mirror() =
        mirror;
  }
  return copies;
}

void Changes::Finish(const VisitPtr& visit, Copies copies) {
  if (visit->errand().has_mirror()) return End(visit, absl::OkStatus());
  const Rank rank{visit->errand().push().rank()};
  if (visit->key->rule().staleness && context_.view().Contains(rank)) {
    staleness_.CountPush(visit->request.id, rank);
  }
  PassOn(visit, std::move(copies),
         [this, visit, round = visit->key->version()](const absl::Status& status) {
           if (status.ok()) return Reply(*visit, status, round);
           context_.Fail(WithContext("the backup of " + Quote(visit->request.id.name), status));
         });
  turns_.End(*visit->key);
}

void Changes::PassOn(const VisitPtr& visit, Copies copies,
                     absl::AnyInvocable<void(const absl::Status&) &&> done) {
  auto passed = [this, visit, done = std::move(done)](const absl::Status& status) mutable {
    passing_.End(*visit->key);
    std::move(done)(status);
  };
  passing_.Take(
      *visit->key, [this, visit, copies = std::move(copies), passed = std::move(passed)]() mutable {
        if (copies.hosts.empty()) return passed(absl::OkStatus());
        errands_.AskAll(
            copies.hosts, visit->request.id, std::move(copies.letters), visit->request.priority,
            [passed = std::move(passed)](const auto& all) mutable { passed(all.status()); });
      });
}

void Changes::Reply(const Visit& visit, const absl::Status& status, uint64_t round) {
  absl::StatusOr<Letter> result = Letter::Unless(status);
  if (result.ok()) result->parcel.mutable_result()->set_round(round);
  errands_.Reply(visit.request, std::move(result));
}

void Changes::End(const VisitPtr& visit, const absl::Status& status) {
  Reply(*visit, status, visit->key->version());
  turns_.End(*visit->key);
}

}  // namespace gradkv
