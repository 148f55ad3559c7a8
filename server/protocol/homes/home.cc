#include "server/protocol/homes/home.h"

#include <optional>
#include <utility>

#include "server/protocol/homes/packed_push.h"
#include "server/protocol/reading.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

bool Fits(const StoredKey& key, const Letter& letter) {
  const peer::Errand& errand = letter.errand();
  const size_t size = letter.data.size();
  const bool table = key.table() != nullptr;
  if (key.definition().replicated()) return false;
  if (!table && key.value() == nullptr) return errand.has_follow_optimizer();
  switch (errand.kind_case()) {
    case peer::Errand::kPush:
      if (table) return size % (sizeof(int64_t) + key.spec().bytes()) == 0;
      return IsPacked(key.definition(), errand.push().rank(), errand.push().retry_id()) ||
             size == (errand.push().has_weight() ? key.spec().bytes() : 0);
    case peer::Errand::kMirror:
      if (!table) return size == key.spec().bytes();
      return size % (sizeof(int64_t) + (errand.mirror().deletes() ? 0 : key.spec().bytes())) == 0;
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

void Home::Queue(const VisitPtr& visit) {
  turns_.Take(*visit->key, [this, visit] { Begin(visit); });
}

void Home::Begin(const VisitPtr& visit) {
  const peer::Errand& errand = visit->request.letter.errand();
  switch (errand.kind_case()) {
    case peer::Errand::kPull:
      return Pull(visit);
    case peer::Errand::kPullRows:
      return PullRows(visit);
    case peer::Errand::kExportRows:
      return Export(visit, errand.export_rows().part(), /*state=*/false);
    case peer::Errand::kFetch:
      return Export(visit, errand.fetch().index(), /*state=*/true);
    default:
      return changes_.Begin(visit);
  }
}

void Home::End(const VisitPtr& visit, absl::StatusOr<Letter> result) {
  if (result.ok()) result->parcel.mutable_result()->set_round(visit->key->version());
  errands_.Reply(visit->request, std::move(result));
  turns_.End(*visit->key);
}

void Home::Pull(const VisitPtr& visit) {
  const absl::StatusOr<absl::Cord> value = PinValue(*visit->key);
  value.ok() ? End(visit, Letter{.data = *value}) : End(visit, value.status());
}

void Home::PullRows(const VisitPtr& visit) {
  const RowList ids{visit->request.letter.Flat()};
  const absl::StatusOr<Buffer> rows =
      context_.budget().Allocate(ids.count() * visit->key->spec().bytes());
  if (!rows.ok()) return End(visit, rows.status());
  context_.Compute(
      rows->size(), [table = visit->key->table(), ids, to = rows->data()] { table->Read(ids, to); },
      [this, visit, rows = *rows] { End(visit, Letter{.data = rows.Lend()}); });
}

// A copy, because clients with no rank may go on pushing.
void Home::Export(const VisitPtr& visit, size_t shard, bool state) {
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
