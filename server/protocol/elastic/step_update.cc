#include "server/protocol/elastic/step_update.h"

#include <cstddef>
#include <memory>
#include <utility>

#include "server/protocol/wording.h"
#include "tensor/status_macros.h"
#include "tensor/stepper.h"

namespace gradkv {
namespace {

// Kept alive by its tasks.
class Applying : public std::enable_shared_from_this<Applying> {
 public:
  Applying(ProtocolCore& core, StagedStep step, absl::AnyInvocable<void(v1::StepOutcome) &&> done)
      : core_(core), step_(std::move(step)), done_(std::move(done)) {}

  void MeasureGroups();

 private:
  void UpdateAll();
  void UpdateDense(const std::string& name, const StagedStep::Dense& staged, double clip);
  void UpdateTable(const std::string& name, StagedStep::Rows& staged);
  void Publish();

  // Runs `next` when all the tasks that were counted have called this.
  void CountDown(void (Applying::*next)()) {
    if (--tasks_ == 0) (this->*next)();
  }
  StoredKey& Key(const std::string& name) const { return *core_.store.at(name); }

  ProtocolCore& core_;
  StagedStep step_;
  absl::AnyInvocable<void(v1::StepOutcome) &&> done_;
  std::map<std::string, double> squares_;  // By key.
  size_t tasks_ = 0;
  v1::StepOutcome outcome_;
};

void Applying::MeasureGroups() {
  for (const auto& [name, optimizer] : step_.optimizers) {
    const absl::Status set = Key(name).SetOptimizer(optimizer);
    if (!set.ok()) return core_.context.Fail(WithContext("set_optimizer of " + Quote(name), set));
  }
  tasks_ = 1;
  for (const auto& [name, staged] : step_.dense) {
    if (!Key(name).rule().group) continue;
    ++tasks_;
    core_.context.Produce(
        staged.total.size(),
        [dtype = Key(name).spec().dtype, total = staged.total.Lend()] {
          return SumOfSquares(dtype, total);
        },
        [self = shared_from_this(), &name](double squares) {
          self->squares_[name] = squares;
          self->CountDown(&Applying::UpdateAll);
        });
  }
  CountDown(&Applying::UpdateAll);
}

void Applying::UpdateAll() {
  std::map<std::string, double> of_groups;
  for (const auto& [name, squares] : squares_) {
    const double scale = Key(name).optimizer()->grad_scale;
    of_groups[Key(name).rule().group->name] += squares * scale * scale;
  }
  tasks_ = 1;
  for (const auto& [name, staged] : step_.dense) {
    Groups::Verdict verdict{0, false, 1};
    if (const std::optional<Group>& group = Key(name).rule().group) {
      verdict = Groups::Judge(*group, of_groups.at(group->name));
      v1::StepOutcome::Verdict& told = (*outcome_.mutable_groups())[group->name];
      told.set_grad_norm(verdict.norm);
      told.set_skipped(verdict.skipped);
    }
    if (!verdict.skipped) UpdateDense(name, staged, verdict.clip);
  }
  for (auto& [name, staged] : step_.tables) UpdateTable(name, staged);
  CountDown(&Applying::Publish);
}

void Applying::UpdateDense(const std::string& name, const StagedStep::Dense& staged, double clip) {
  if (staged.weight == 0 || staged.total.size() == 0) return;
  const auto update = std::make_shared<const DenseValue::Update>(Key(name).BeginUpdate(clip));
  const ChunkLayout layout = core_.context.view().Layout(name, staged.total.size());
  for (size_t chunk = 0; chunk < layout.count(); ++chunk) {
    ++tasks_;
    const size_t offset = layout.offset(chunk);
    core_.context.Compute(
        layout.size(chunk),
        [update, offset, total = staged.total.Slice(offset, layout.size(chunk)).Lend()] {
          update->Apply(offset, total);
        },
        [self = shared_from_this()] { self->CountDown(&Applying::Publish); });
  }
}

void Applying::UpdateTable(const std::string& name, StagedStep::Rows& staged) {
  StoredKey& key = Key(name);
  if (staged.front().empty()) return;  // The total weight is 0.
  size_t bytes = 0;
  for (std::vector<ScaledRows>& lists : staged) {
    Normalize(key.rule().reduce, lists);
    bytes += BytesOf(lists);
  }
  ++tasks_;
  core_.keys.turns().Take(key, [self = shared_from_this(), &name, &key, &staged, bytes] {
    self->core_.context.Produce(
        bytes,
        [&key, &staged, update = key.RowUpdate()] {
          for (const std::vector<ScaledRows>& lists : staged) {
            GRADKV_RETURN_IF_ERROR(update(SumRows(key.spec(), lists)));
          }
          return absl::OkStatus();
        },
        [self, &name, &key](const absl::Status& status) {
          if (!status.ok())
            return self->core_.context.Fail(WithContext("the table " + Quote(name), status));
          key.CountStep();
          self->core_.keys.turns().End(key);
          self->CountDown(&Applying::Publish);
        });
  });
}

void Applying::Publish() {
  for (const auto& [name, staged] : step_.tables) Key(name).FinishRound();
  for (const auto& [name, staged] : step_.dense) {
    Key(name).FinishRound();
    core_.keys.snapshots().OnRound(name);
  }
  outcome_.set_committed(true);
  std::move(done_)(std::move(outcome_));
}

}  // namespace

void ApplyStep(ProtocolCore& core, StagedStep step,
               absl::AnyInvocable<void(v1::StepOutcome) &&> done) {
  std::make_shared<Applying>(core, std::move(step), std::move(done))->MeasureGroups();
}

}  // namespace gradkv
