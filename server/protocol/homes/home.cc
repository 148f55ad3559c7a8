#include "server/protocol/homes/home.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "proto/convert.h"
#include "server/protocol/homes/packed_push.h"
#include "server/protocol/reading.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

bool IsPacked(const StoredKey& key, const peer::Errand::Push& push) {
  return IsPacked(key.definition(), push.rank(), push.retry_id());
}

bool Fits(const StoredKey& key, const Letter& letter) {
  const peer::Errand& errand = letter.errand();
  const size_t size = letter.data.size();
  const bool table = key.table() != nullptr;
  if (key.definition().replicated()) return false;
  if (!table && key.value() == nullptr) return errand.has_follow_optimizer();
  switch (errand.kind_case()) {
    case peer::Errand::kPush:
      if (table) return size % (sizeof(int64_t) + key.spec().bytes()) == 0;
      return IsPacked(key, errand.push()) ||
             size == (errand.push().has_weight() ? key.spec().bytes() : 0);
    case peer::Errand::kPull:
      return !table;
    case peer::Errand::kPullRows:
    case peer::Errand::kDeleteRows:
      return table && size % sizeof(int64_t) == 0;
    case peer::Errand::kExportRows:
      return table && static_cast<size_t>(errand.export_rows().part()) < kShards;
    case peer::Errand::kFetch:
      return errand.fetch().index() < kShards;
    default:
      return errand.has_set_optimizer() || errand.has_follow_optimizer();
  }
}

absl::StatusOr<Letter> CountedCopy(const Fields& fields, MemoryBudget& budget) {
  Letter letter = Letter::Of(fields);
  GRADKV_ASSIGN_OR_RETURN(const Buffer copy, budget.Allocate(letter.data.size()));
  CopyCord(letter.data, copy.data());
  letter.data = copy.Lend();
  return letter;
}

}  // namespace

void Home::Serve(std::shared_ptr<StoredKey> key, Errands::Request request, absl::Time now) {
  if (!Fits(*key, request.letter)) return context_.FailOnMalformed(request.from, "errand");
  const auto visit = std::make_shared<const Visit>(std::move(key), std::move(request));
  const std::optional<int64_t>& bound = visit->key->rule().staleness;
  const peer::Errand& errand = visit->request.letter.errand();
  const Rank rank{errand.pull().rank()};
  if (!bound || !errand.has_pull() || !context_.view().Contains(rank)) return Queue(visit);
  staleness_.Await(visit->request.id, rank, *bound, absl::Seconds(errand.pull().timeout_seconds()),
                   now, [this, visit](const absl::Status& status) {
                     status.ok() ? Queue(visit) : errands_.Reply(visit->request, status);
                   });
}

void Home::Queue(const Ptr& visit) {
  turns_.Take(*visit->key, [this, visit] { Begin(visit); });
}

void Home::Begin(const Ptr& visit) {
  StoredKey& key = *visit->key;
  const peer::Errand& errand = visit->request.letter.errand();
  switch (errand.kind_case()) {
    case peer::Errand::kPush:
      if (key.IsRepeat(errand.push().retry_id())) return End(visit, Letter());
      if (!errand.push().has_weight()) return EndPush(visit);
      return key.table() != nullptr ? PushRows(visit) : Push(visit);
    case peer::Errand::kPull:
      return Pull(visit);
    case peer::Errand::kPullRows:
      return PullRows(visit);
    case peer::Errand::kDeleteRows:
      return DeleteRows(visit);
    case peer::Errand::kExportRows:
      return Export(visit, errand.export_rows().part(), /*state=*/false);
    case peer::Errand::kFetch:
      return Export(visit, errand.fetch().index(), /*state=*/true);
    default:
      return SetOptimizer(visit);
  }
}

// Two callers' optimizers thus reach all homes in the same order.
void Home::SetOptimizer(const Ptr& visit) {
  const peer::Errand& errand = visit->request.letter.errand();
  const v1::Optimizer& wanted =
      errand.has_set_optimizer() ? errand.set_optimizer() : errand.follow_optimizer();
  const auto optimizer = FromProto(wanted, visit->key->spec().dtype);
  const absl::Status status =
      optimizer.ok() && *optimizer ? visit->key->SetOptimizer(**optimizer) : optimizer.status();
  if (!status.ok()) return End(visit, status);
  std::vector<HostId> others;
  std::ranges::remove_copy(context_.view().worker_hosts(), std::back_inserter(others),
                           context_.self());
  if (errand.has_follow_optimizer() || others.empty()) return End(visit, Letter());
  Letter letter;
  *letter.errand().mutable_follow_optimizer() = wanted;
  errands_.AskAll(others, visit->request.id, std::vector(others.size(), letter), 0,
                  [this, visit](const absl::StatusOr<std::vector<Letter>>& results) {
                    results.ok() ? End(visit, Letter()) : End(visit, results.status());
                  });
}

void Home::End(const Ptr& visit, absl::StatusOr<Letter> result) {
  if (result.ok()) result->parcel.mutable_result()->set_round(visit->key->version());
  errands_.Reply(visit->request, std::move(result));
  turns_.End(*visit->key);
}

// A push that has been applied is finished even if the job has failed meanwhile, for a kept key
// outlives the job.
void Home::Push(const Ptr& visit) {
  const Letter& letter = visit->request.letter;
  absl::Cleanup finish = [visit] {
    visit->key->FinishPush(visit->request.letter.errand().push().retry_id());
  };
  context_.Produce(
      visit->key->spec().bytes(),
      [&key = *visit->key, update = visit->key->BeginUpdate(), &letter] {
        if (IsPacked(key, letter.errand().push())) {
          return Unpack(key.definition(), letter.data, [&](size_t offset, const absl::Cord& block) {
            update.Apply(offset, block);
          });
        }
        if (!letter.data.empty()) update.Apply(0, letter.data);
        return absl::OkStatus();
      },
      [this, visit, finish = std::move(finish)](const absl::Status& unpacked) mutable {
        std::move(finish).Invoke();
        unpacked.ok() ? EndPush(visit) : context_.FailOnMalformed(visit->request.from, "push");
      });
}

void Home::PushRows(const Ptr& visit) {
  const auto status = std::make_shared<absl::Status>();
  absl::Cleanup finish = [visit, status] {
    if (!status->ok()) return;
    visit->key->CountStep();
    visit->key->FinishPush(visit->request.letter.errand().push().retry_id());
  };
  const Letter& letter = visit->request.letter;
  context_.Compute(
      letter.data.size(),
      [status, &letter, &row = visit->key->spec(), update = visit->key->RowUpdate()] {
        *status = update({letter.Flat(), row.bytes()});
      },
      [this, visit, status, finish = std::move(finish)]() mutable {
        std::move(finish).Invoke();
        status->ok() ? EndPush(visit) : End(visit, *status);
      });
}

void Home::EndPush(const Ptr& visit) {
  const Rank rank{visit->request.letter.errand().push().rank()};
  if (visit->key->rule().staleness && context_.view().Contains(rank)) {
    staleness_.CountPush(visit->request.id, rank);
  }
  End(visit, Letter());
}

void Home::Pull(const Ptr& visit) {
  const absl::StatusOr<absl::Cord> value = PinValue(*visit->key);
  value.ok() ? End(visit, Letter{.data = *value}) : End(visit, value.status());
}

void Home::PullRows(const Ptr& visit) {
  const RowList ids{visit->request.letter.Flat()};
  const absl::StatusOr<Buffer> rows =
      context_.budget().Allocate(ids.count() * visit->key->spec().bytes());
  if (!rows.ok()) return End(visit, rows.status());
  context_.Compute(
      rows->size(), [table = visit->key->table(), ids, to = rows->data()] { table->Read(ids, to); },
      [this, visit, rows = *rows] { End(visit, Letter{.data = rows.Lend()}); });
}

void Home::DeleteRows(const Ptr& visit) {
  const RowList ids{visit->request.letter.Flat()};
  context_.Compute(
      ids.count() * visit->key->spec().bytes(),
      [table = visit->key->table(), ids] { table->Erase(ids); },
      [this, visit] { End(visit, Letter()); });
}

// A copy, because clients with no rank may go on pushing.
void Home::Export(const Ptr& visit, size_t shard, bool state) {
  const RowTable* table = visit->key->table();
  const size_t rows = table != nullptr ? table->size() : 1;
  context_.Produce(
      rows * visit->key->spec().bytes(),
      [table, shard, state, &budget = context_.budget(),
       dense = table != nullptr ? Fields() : visit->key->value()->Export()] {
        return CountedCopy(table != nullptr ? table->Export(shard, state) : dense, budget);
      },
      [this, visit](absl::StatusOr<Letter> letter) {
        if (letter.ok()) *letter->parcel.mutable_result()->mutable_key() = visit->key->ToRecord();
        End(visit, std::move(letter));
      });
}

}  // namespace gradkv
