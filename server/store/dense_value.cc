#include "server/store/dense_value.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "tensor/kernels.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr std::string_view kValue = "value";
constexpr std::string_view kMaster = "master";

bool IsWholeState(const std::map<std::string, Buffer, std::less<>>& state, const Optimizer& of) {
  return std::ranges::equal(state, StateNames(of), {},
                            [](const auto& entry) { return std::string_view(entry.first); });
}

}  // namespace

void DenseValue::Update::Apply(size_t offset, const absl::Cord& data) const {
  if (stepper_) return Step(offset, data);
  if (!adds_) return CopyCord(data, memory_.output + offset);
  const std::string_view old(reinterpret_cast<const char*>(memory_.value) + offset, data.size());
  const std::array<CordTerm, 2> terms = {{{absl::MakeCordFromExternal(old, [] {}), 1}, {data, 1}}};
  CombineCords(dtype_, data.size() / ElementSize(dtype_), terms, memory_.output + offset);
}

void DenseValue::Update::Step(size_t offset, const absl::Cord& gradient) const {
  const size_t count = gradient.size() / ElementSize(dtype_);
  const size_t state_offset = offset / ElementSize(dtype_) * ElementSize(StateDType(dtype_));
  Stepper::Memory part = memory_;
  part.value += offset;
  part.output += offset;
  if (part.master != nullptr) part.master += state_offset;
  if (new_master_) ConvertToFloat(dtype_, part.value, count, reinterpret_cast<float*>(part.master));
  for (std::byte*& state : part.state) {
    if (state == nullptr) continue;
    state += state_offset;
    if (new_state_) FillState(*new_state_, dtype_, count, state);
  }
  stepper_->Apply(gradient, part);
}

absl::StatusOr<std::unique_ptr<DenseValue>> DenseValue::Create(const TensorSpec& spec,
                                                               MemoryBudget& budget) {
  GRADKV_ASSIGN_OR_RETURN(Reservation reservation, budget.Reserve(2 * spec.bytes()));
  return std::unique_ptr<DenseValue>(new DenseValue(spec, budget, std::move(reservation)));
}

DenseValue::DenseValue(TensorSpec spec, MemoryBudget& budget, Reservation reservation)
    : spec_(std::move(spec)),
      budget_(budget),
      reservation_(std::move(reservation)),
      value_(Buffer::Allocate(spec_.bytes())) {}

absl::Status DenseValue::MakeRoomFor(const Optimizer& optimizer) {
  return MakeRoomFor(StateNames(optimizer).size() + (needs_master() ? 1 : 0));
}

absl::Status DenseValue::MakeRoomFor(size_t state_tensors) {
  return budget_.Grow(state_reservation_, state_tensors * StateSpec().bytes());
}

absl::StatusOr<absl::Cord> DenseValue::Pin() {
  CHECK(readable());
  if (value_.size() == 0) return absl::Cord();
  std::shared_ptr<Pinned> pin = current_pin_.lock();
  if (pin == nullptr) {
    pin = std::make_shared<Pinned>(Pinned{value_});
    if (covered_pin_.expired()) {
      covered_pin_ = pin;
    } else {
      GRADKV_ASSIGN_OR_RETURN(pin->reservation, budget_.Reserve(value_.size()));
    }
    current_pin_ = pin;
  }
  return Buffer({pin, value_.data()}, value_.size()).Lend();
}

DenseValue::Update DenseValue::BeginReplace() {
  CHECK(!next_);
  next_ = value_.shared() ? Buffer::Allocate(value_.size()) : value_;
  Update update;
  update.dtype_ = spec_.dtype;
  update.memory_ = {.value = value_.data(), .output = next_->data()};
  return update;
}

DenseValue::Update DenseValue::BeginAdd() {
  Update update = BeginReplace();
  update.adds_ = true;
  return update;
}

DenseValue::Update DenseValue::BeginStep(const Optimizer& optimizer, uint64_t number, double clip) {
  Update update = BeginReplace();
  update.stepper_.emplace(optimizer, spec_.dtype, number, clip);
  if (needs_master()) {
    update.new_master_ = !master_;
    if (!master_) master_ = Buffer::Allocate(StateSpec().bytes());
    update.memory_.master = master_->data();
  }
  const std::span<const std::string_view> names = StateNames(optimizer);
  if (!names.empty() && !IsWholeState(state_, optimizer)) {
    update.new_state_ = optimizer;
    state_.clear();
    for (const std::string_view name : names) {
      state_.emplace(name, Buffer::Allocate(StateSpec().bytes()));
    }
  }
  for (size_t i = 0; i < names.size(); ++i) {
    update.memory_.state[i] = state_.find(names[i])->second.data();
  }
  return update;
}

void DenseValue::FinishUpdate() {
  if (!next_) return;
  value_ = *std::exchange(next_, std::nullopt);
  current_pin_.reset();
}

Fields DenseValue::Export() const {
  CHECK(!next_);
  Fields fields;
  fields.emplace(kValue, Field{spec_, value_.Lend()});
  if (master_) fields.emplace(kMaster, Field{StateSpec(), master_->Lend()});
  for (const auto& [name, buffer] : state_) fields.emplace(name, Field{StateSpec(), buffer.Lend()});
  return fields;
}

absl::Status DenseValue::Import(const Fields& fields) {
  if (!fields.contains(kValue)) return absl::InvalidArgumentError("it has no value");
  GRADKV_RETURN_IF_ERROR(MakeRoomFor(fields.size() - 1));
  for (const auto& [name, field] : fields) {
    if (field.spec != (name == kValue ? spec_ : StateSpec())) {
      return absl::InvalidArgumentError(absl::StrCat("its ", name, " is ", field.spec.ToString()));
    }
    Buffer& place = name == kValue ? value_ : name == kMaster ? master_.emplace() : state_[name];
    if (name != kValue) place = Buffer::Allocate(field.spec.bytes());
    CopyCord(field.data, place.data());
  }
  const auto optimizers = std::to_array<Optimizer>({Sgd{}, Sgd{.momentum = 1}, Adam{}, Adagrad{}});
  if (std::ranges::any_of(optimizers, std::bind_front(IsWholeState, std::cref(state_)))) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("its state is that of no optimizer");
}

}  // namespace gradkv
