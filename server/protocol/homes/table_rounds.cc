#include "server/protocol/homes/table_rounds.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/protocol/homes/home_calls.h"
#include "server/protocol/wording.h"

namespace gradkv {

void TableRounds::Send(const RoundId& id, const StoredKey& key, const std::vector<CallPtr>& calls) {
  std::vector<ScaledRows> lists;
  int priority = calls.empty() ? INT_MAX : INT_MIN;
  for (const CallPtr& call : calls) {
    if (call->weight > 0) lists.push_back({RowsOf(*call, key.spec()), call->weight});
    priority = std::max(priority, call->priority);
  }
  const double weight = Normalize(key.rule().reduce, lists);
  const size_t bytes = BytesOf(lists);
  context_.Produce(
      bytes,
      [this, lists = std::move(lists), row = key.spec()]() mutable {
        if (!lists.empty() && lists.front().rows.row_bytes > 0) lists = {{SumRows(row, lists), 1}};
        std::vector<absl::Cord> parts(directory_.homes().size());
        for (const ScaledRows& list : lists) {
          auto part = parts.begin();
          for (const RowList& rows : SplitRows(list.rows, directory_.placement())) {
            (part++)->Append(rows.bytes.Lend());
          }
        }
        return parts;
      },
      [this, id, weight, priority](std::vector<absl::Cord> parts) {
        Distribute(id, weight, priority, std::move(parts));
      });
}

void TableRounds::Distribute(const RoundId& id, double weight, int priority,
                             std::vector<absl::Cord> parts) {
  std::vector<Letter> letters;
  for (absl::Cord& part : parts) {
    letters.emplace_back(Letter{.data = std::move(part)})
        .errand()
        .mutable_rows()
        ->set_weight(weight);
  }
  errands_.AskAll(directory_.homes(), id, std::move(letters), priority,
                  [this, id](const absl::StatusOr<std::vector<Letter>>& results) {
                    if (!results.ok()) return Fail(id, results.status());
                    // This host is a home too, so it has agreed by now.
                    const auto round = rounds_.extract(id);
                    std::move(round.mapped().done)();
                  });
}

void TableRounds::OnAgreed(const RoundId& id, std::shared_ptr<StoredKey> key,
                           const ExchangeOutcome& outcome, Context::Then done) {
  Round& round = rounds_[id];
  round.key = std::move(key);
  round.outcome = outcome;
  round.done = std::move(done);
  ApplyIfComplete(id);
}

void TableRounds::OnRows(Errands::Request request) {
  const RoundId id = request.id;
  const HostId from = request.from;
  if (!rounds_[id].parts.emplace(from, std::move(request)).second) {
    return context_.FailOnMalformed(from, "list of rows");
  }
  ApplyIfComplete(id);
}

void TableRounds::ApplyIfComplete(const RoundId& id) {
  const Round& round = rounds_.at(id);
  if (round.key == nullptr || round.parts.size() != directory_.homes().size()) return;
  turns_.Take(*round.key, [this, id] { Apply(id); });
}

void TableRounds::Apply(const RoundId& id) {
  Round& round = rounds_.at(id);
  StoredKey& key = *round.key;
  if (round.outcome.optimizer) {
    const absl::Status set = key.SetOptimizer(*round.outcome.optimizer);
    if (!set.ok()) return Fail(id, set);
  }
  const bool pushes = round.outcome.operation == peer::OPERATION_PUSH_ROWS;
  const size_t row_bytes = pushes ? key.spec().bytes() : 0;
  std::vector<ScaledRows> lists;
  for (const auto& [host, part] : round.parts) {
    if (part.letter.data.size() % (sizeof(int64_t) + row_bytes) != 0) {
      return context_.FailOnMalformed(host, "list of rows");
    }
    const double weight = part.letter.errand().rows().weight();
    if (weight > 0) lists.push_back({{part.letter.Flat(), row_bytes}, weight});
  }
  const bool steps = Normalize(key.rule().reduce, lists) > 0 && pushes;
  const size_t bytes = BytesOf(lists);
  context_.Produce(
      bytes,
      [&key, steps, lists = std::move(lists), update = key.RowUpdate()] {
        if (steps) return update(lists.size() == 1 ? lists[0].rows : SumRows(key.spec(), lists));
        for (const ScaledRows& list : lists) key.table()->Erase(list.rows);
        return absl::OkStatus();
      },
      [this, id, &round, steps](const absl::Status& status) {
        if (!status.ok()) return Fail(id, status);
        if (steps) round.key->CountStep();
        for (const auto& [host, part] : round.parts) errands_.Reply(part, Letter());
        turns_.End(*round.key);
      });
}

void TableRounds::Fail(const RoundId& id, const absl::Status& cause) {
  context_.Fail(WithContext(absl::StrCat("in round ", id.round, " of ", Quote(id.name)), cause));
}

}  // namespace gradkv
