#include "server/store/stored_key.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "tensor/stepper.h"

namespace gradkv {
namespace {

std::string_view FirstStateName(const std::optional<Optimizer>& optimizer) {
  return optimizer && !StateNames(*optimizer).empty() ? StateNames(*optimizer).front() : "";
}

}  // namespace

absl::StatusOr<std::shared_ptr<StoredKey>> StoredKey::Create(KeyDefinition definition,
                                                             uint64_t generation,
                                                             const PartSet& parts,
                                                             MemoryBudget& budget) {
  std::shared_ptr<StoredKey> key(new StoredKey(std::move(definition), generation));
  if (const std::optional<RowInit>& init = key->definition().table) {
    key->table_ = std::make_unique<RowTable>(key->spec(), *init, budget);
  } else if (parts.any()) {
    GRADKV_ASSIGN_OR_RETURN(key->value_, DenseValue::Create(key->spec(), budget));
  }
  key->custody_.CountChange(parts);
  if (key->rule().optimizer) GRADKV_RETURN_IF_ERROR(key->SetOptimizer(*key->rule().optimizer));
  return key;
}

StoredKey::StoredKey(KeyDefinition definition, uint64_t generation)
    : definition_(std::move(definition)),
      generation_(generation),
      custody_(definition_.table ? kShards : 1) {}

void StoredKey::DropValue() {
  value_.reset();
  pushes_ = 0;
}

void StoredKey::FinishRound() {
  if (value_) value_->FinishUpdate();
  ++next_round_;
}

absl::Status StoredKey::MakeRoomFor(const Optimizer& optimizer) {
  GRADKV_RETURN_IF_ERROR(optimizer.Validate(spec().dtype));
  return value_ ? value_->MakeRoomFor(optimizer) : absl::OkStatus();
}

absl::Status StoredKey::SetOptimizer(const Optimizer& optimizer) {
  GRADKV_RETURN_IF_ERROR(MakeRoomFor(optimizer));
  optimizer_ = optimizer;
  return absl::OkStatus();
}

DenseValue::Update StoredKey::BeginUpdate(double clip) {
  if (next_round_ == 0) return value_->BeginReplace();
  if (!optimizer_) return rule().mode == Mode::kAsync ? value_->BeginAdd() : value_->BeginReplace();
  const DenseValue::Update update = value_->BeginStep(*optimizer_, NextStep(), clip);
  CountStep();
  return update;
}

StoredKey::RowFunction StoredKey::RowUpdate(const std::optional<Optimizer>& optimizer,
                                            uint64_t step) const {
  return [table = table_.get(), optimizer, step,
          adds = rule().mode == Mode::kAsync](const RowList& rows) {
    if (optimizer) return table->Step(rows, *optimizer, step);
    return adds ? table->Add(rows) : table->Replace(rows);
  };
}

uint64_t StoredKey::NextStep() const {
  return FirstStateName(optimizer_) == stepped_state_ ? steps_ + 1 : 1;
}

void StoredKey::CountStep() {
  if (FirstStateName(optimizer_).empty()) return;
  steps_ = NextStep();
  stepped_state_ = FirstStateName(optimizer_);
}

void StoredKey::FinishPush(uint64_t retry_id) {
  value_->FinishUpdate();
  ++pushes_;
  custody_.CountChange(kTheValue);
  custody_.NoteApplied(retry_id, kTheValue);
}

v1::checkpoint::Key StoredKey::ToRecord() const {
  v1::checkpoint::Key record;
  definition_.WriteTo(record);
  if (optimizer_) *record.mutable_optimizer() = ToProto(*optimizer_);
  record.set_round(version());
  record.set_steps(steps_);
  return record;
}

absl::Status StoredKey::Restore(const v1::checkpoint::Key& record) {
  GRADKV_ASSIGN_OR_RETURN(const std::optional<Optimizer> optimizer,
                          FromProto(record.optimizer(), spec().dtype));
  if (optimizer) GRADKV_RETURN_IF_ERROR(SetOptimizer(*optimizer));
  const bool sync = rule().mode == Mode::kSync;
  next_round_ = 1 + (sync ? record.round() : 0);
  pushes_ = !sync && value_ ? record.round() : 0;
  steps_ = record.steps();
  stepped_state_ = FirstStateName(optimizer);
  return absl::OkStatus();
}

// The saved optimizer is the one for the next push, and the state may be that of an earlier one.
void StoredKey::NoteRestoredState(const Fields& fields) {
  const auto state = std::ranges::find_if(fields, [](const auto& field) {
    return field.first != "ids" && field.first != "value" && field.first != "master";
  });
  if (state != fields.end()) stepped_state_ = state->first;
}

}  // namespace gradkv
