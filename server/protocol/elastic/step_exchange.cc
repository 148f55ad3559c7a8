#include "server/protocol/elastic/step_exchange.h"

#include <ranges>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "proto/convert.h"
#include "server/protocol/hub.h"
#include "tensor/status_macros.h"

namespace gradkv {

void StepExchange::Begin(const std::map<std::string, Optimizer>& optimizers) {
  begun_ = true;
  peer::Message message = context_.NewMessage();
  peer::Pushed& own = *message.mutable_pushed();
  for (const auto& [name, optimizer] : optimizers)
    (*own.mutable_optimizers())[name] = ToProto(optimizer);
  for (const auto& [name, sums] : sums_.keys()) {
    own.add_keys(name);
    const StoredKey& key = *core_.store.at(name);
    key.table() != nullptr ? SendRows(name, key) : Join(name);
  }
  own.set_collectives(core_.collectives.begun());
  SendToHubOrAll(context_, message);
  for (const auto& [host, pushed] : pushed_) {
    for (const std::string& name : pushed.keys()) Join(name);
  }
}

void StepExchange::OnPushed(HostId from, const peer::Pushed& pushed) {
  if (!pushed_.emplace(from, pushed).second) return;
  if (!Note(pushed).ok()) return context_.FailOnMalformed(from, "list of keys");
  if (!IsSpoke(context_)) cutoffs_.OnPushed(from, pushed);
  if (IsHub(context_) && all_pushed()) SumUpForSpokes();
  if (!begun_) return;
  for (const std::string& name : pushed.keys()) Join(name);
}

bool StepExchange::all_pushed() const {
  return pushed_.size() == (IsSpoke(context_) ? 1 : context_.view().hosts().size());
}

void StepExchange::SumUpForSpokes() {
  peer::Message message = context_.NewMessage();
  peer::Pushed& all = *message.mutable_pushed();
  std::set<std::string_view> keys;
  for (const auto& [host, pushed] : pushed_) {
    for (const std::string& name : pushed.keys()) {
      if (keys.insert(name).second) all.add_keys(name);
    }
    all.mutable_optimizers()->insert(pushed.optimizers().begin(), pushed.optimizers().end());
  }
  all.set_table_pushes(table_pushes_);
  SendToSpokes(context_, message);
}

// Workers can push only keys that every host has.
absl::Status StepExchange::Note(const peer::Pushed& pushed) {
  for (const std::string& name : pushed.keys()) {
    const auto found = core_.store.find(name);
    if (found == core_.store.end() || found->second->rule().mode != Mode::kSync)
      return absl::NotFoundError(name);
    if (found->second->table() != nullptr) ++table_pushes_;
  }
  if (IsSpoke(context_)) table_pushes_ = pushed.table_pushes();
  for (const auto& [name, proto] : pushed.optimizers()) {
    if (!core_.store.contains(name)) return absl::NotFoundError(name);
    GRADKV_ASSIGN_OR_RETURN(const std::optional<Optimizer> optimizer,
                            FromProto(proto, DType::kFloat32));
    if (!optimizer) return absl::NotFoundError(name);
  }
  return absl::OkStatus();
}

void StepExchange::Join(const std::string& name) {
  const StoredKey& key = *core_.store.at(name);
  if (key.table() != nullptr || staged_.dense.contains(name)) return;
  StagedStep::Dense& staged = staged_.dense[name];
  staged.total = sums_.Room(name, Rank{-1}, key.spec().bytes());
  ExchangePlan plan{.id = *core_.CurrentRound(peer::Header::SPACE_KEY, name),
                    .signature = {.operation = peer::OPERATION_PUSH,
                                  .tensor = key.spec(),
                                  .reduce = key.rule().reduce,
                                  .compression = key.rule().compression},
                    .witness = context_.local_ranks().front(),
                    .copy = staged.total};
  if (const auto own = sums_.keys().find(name); own != sums_.keys().end()) {
    plan.priority = own->second.priority;
    for (const auto& [rank, sum] : own->second.dense) {
      if (sum.weight > 0)
        plan.inputs.push_back({context_.view().PlaceOnHost(rank), sum.values, sum.weight});
    }
  }
  ++rounds_open_;
  core_.exchanges.Begin(std::move(plan), [this, &staged](const ExchangeOutcome& outcome) {
    staged.weight = outcome.weight;
    --rounds_open_;
  });
}

void StepExchange::SendRows(const std::string& name, const StoredKey& key) {
  const StepSums::OfKey& own = sums_.keys().at(name);
  std::vector<ScaledRows> lists;
  for (const auto& [rank, of_rank] : own.rows)
    lists.insert(lists.end(), of_rank.begin(), of_rank.end());
  const double weight = Normalize(key.rule().reduce, lists);
  const size_t bytes = BytesOf(lists);
  context_.Produce(
      bytes,
      [this, lists = std::move(lists), &row = key.spec()] {
        const RowList sum = lists.empty() ? RowList{{}, row.bytes()} : SumRows(row, lists);
        std::vector<std::vector<RowList>> parts;
        for (const Placement& placement : directory_.placements())
          parts.push_back(SplitRows(sum, placement));
        return parts;
      },
      [this, name, weight,
       priority = own.priority](const std::vector<std::vector<RowList>>& parts) {
        for (uint32_t placement = 0; placement < parts.size(); ++placement) {
          for (const HostId host : directory_.homes()) {
            Letter letter{.data = parts[placement][Number(host)].bytes.Lend()};
            letter.errand().mutable_step_rows()->set_weight(weight);
            core_.keys.errands().Ask(
                host, {.space = peer::Header::SPACE_STEP, .name = name, .stage = placement},
                std::move(letter), priority,
                [this](const absl::StatusOr<Letter>& result) { context_.Fail(result.status()); });
          }
        }
      });
}

void StepExchange::OnRows(const Errands::Request& request) {
  const auto found = core_.store.find(request.id.name);
  if (found == core_.store.end() || found->second->table() == nullptr ||
      request.id.stage >= directory_.placements().size() ||
      request.letter.data.size() % (sizeof(int64_t) + found->second->spec().bytes()) != 0) {
    return context_.FailOnMalformed(request.from, "list of rows");
  }
  rows_[{request.id.name, request.id.stage, request.from}] = {
      {request.letter.Flat(), found->second->spec().bytes()},
      request.letter.errand().step_rows().weight()};
  core_.keys.errands().Reply(request, Letter());
}

bool StepExchange::complete() const {
  return begun_ && all_pushed() && rounds_open_ == 0 &&
         rows_.size() == table_pushes_ * directory_.placements().size();
}

StagedStep StepExchange::Take() {
  for (auto& [place, list] : std::exchange(rows_, {})) {
    const auto& [name, placement, host] = place;
    StagedStep::Rows& table = staged_.tables[name];
    table.resize(directory_.placements().size());
    if (list.scale > 0) table[placement].push_back(std::move(list));
  }
  for (const auto& [host, pushed] : std::exchange(pushed_, {})) {
    for (const auto& [name, proto] : pushed.optimizers()) {
      staged_.optimizers.emplace(name, **FromProto(proto, DType::kFloat32));
    }
  }
  begun_ = false;
  table_pushes_ = 0;
  cutoffs_.Reset();
  sums_.Clear();
  return std::exchange(staged_, {});
}

}  // namespace gradkv
