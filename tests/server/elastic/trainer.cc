#include "tests/server/elastic/trainer.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace gradkv::sim {
namespace {

constexpr absl::Duration kRetry = absl::Milliseconds(200);

}  // namespace

Trainer::Trainer(Cluster& cluster, const Model& model, Audit& audit, Options options)
    : cluster_(cluster),
      agenda_(cluster.agenda()),
      model_(model),
      audit_(audit),
      options_(options),
      process_(agenda_) {
  process_.Soon([this] { Connect(); });
}

void Trainer::Kill() {
  if (exited()) return;
  Trace("exits");
  process_.Kill();
  BreakStream();
}

void Trainer::SetFrozen(bool frozen) {
  Trace(frozen ? "stalls" : "goes on");
  has_stalled_ = true;
  audit_.ExcuseTimeouts();
  if (session_ != nullptr) audit_.inquest().OnWorkerGone(session_->daemon(), session_->id());
  process_.SetFrozen(frozen);
}

void Trainer::BreakStream() {
  if (session_ != nullptr) session_->Break();
}

void Trainer::Close() {
  if (exited() || resume_ == &Trainer::Kill) return;
  Trace("closes");
  if (session_ == nullptr || session_->broken()) return Kill();
  Restartable(&Trainer::Kill);
  Send(MakeCall(Verb::kClose));
  Then(&Trainer::Kill);
}

void Trainer::Connect() {
  if (resume_ == &Trainer::Kill) return Kill();
  if (!cluster_.at(host()).alive()) return process_.After(kRetry, [this] { Connect(); });
  session_ = &cluster_.Connect(host());
  session_->Listen([this] { process_.Soon([this] { Wake(); }); });
  Trace("joins");
  calls_ = {session_->Join(model_.options().elastic, run_, kProgressTimeout)};
  Then(&Trainer::Resume);
}

void Trainer::Resume() {
  const uint64_t run = answers_.front()->reply->incarnation();
  Expect(run_ == 0 || run == run_ || !model_.options().elastic.checkpoint().empty(),
         "a worker rejoined another run, with no checkpoint");
  run_ = run;
  next_number_.reset();
  (this->*resume_)();
}

void Trainer::Init() {
  Send(model_.Inits());
  Then(&Trainer::BeginHit);
}

void Trainer::BeginHit() {
  if (model_.options().asynchronous && agenda_.OneIn(2)) hit_ = audit_.BeginHit();
  hit_ ? Hit() : Ask();
}

void Trainer::Hit() {
  Restartable(&Trainer::Hit);
  Trace(absl::StrCat("sends hit ", *hit_));
  audit_.SendHit(*hit_, run_);
  Send(model_.Hit(*hit_));
  Then(&Trainer::EndHit);
}

void Trainer::EndHit() {
  Trace(absl::StrCat("has an answer to hit ", *hit_));
  audit_.EndHit(*std::exchange(hit_, std::nullopt));
  BeginHit();
}

void Trainer::Ask() {
  Restartable(&Trainer::Ask);
  Call call = model_.NextStep(evaluation_);
  call.next_step.set_max_batch(options_.max_batch);
  Trace(absl::StrCat("asks for ", call.name));
  Send(std::move(call));
  Then(&Trainer::Open);
}

void Trainer::Open() {
  step_ = answers_.front()->reply->step();
  if (step_.state_wanted()) {
    Trace("supplies its state");
    Send(MakeCall(Verb::kSupplyState, "", own_.size()), own_);
    return Then(&Trainer::Ask);
  }
  if (!answers_.front()->values.empty()) {
    own_ = answers_.front()->values;
    audit_.Count("a worker got the state of another");
  }
  if (step_.over()) {
    next_number_.reset();
    return std::exchange(evaluation_, std::nullopt) ? Ask() : PullResult();
  }

  Trace(absl::StrCat("has step ", step_.number(), " as rank ", step_.rank(), " of ",
                     step_.world_size(), step_.fresh() ? ", fresh" : "", ": ",
                     absl::StrJoin(step_.batch().indices(), " ")));
  Expect(step_.fresh() || next_number_.value_or(step_.number()) == step_.number(),
         "a step's number does not follow from the last outcome");
  mark_ = audit_.BeginPart(run_, evaluation_.has_value(), step_);
  if (mark_ == 0) return;
  micro_batch_ = 0;
  samples_done_ = 0;
  reading_ = audit_.BeginReading(run_);

  Send(MakeCall(Verb::kPull, "weights"));
  const auto pull_rows = [this](const std::string& table, const Ids& ids) {
    Send(RowsCall(Verb::kPullRows, table, ids), PackRows(ids));
  };
  if (model_.options().tables) pull_rows("rows", Model::RowIds());
  if (model_.options().asynchronous) Send(MakeCall(Verb::kPull, "hits"));
  if (model_.options().asynchronous && model_.options().tables) {
    pull_rows("hit rows", audit_.hit_ids());
  }
  Then(&Trainer::CheckPulls);
}

void Trainer::CheckPulls() {
  auto answer = answers_.begin();
  weights_ = (*answer++)->values;
  if (model_.options().tables) reading_.rows = (*answer++)->values;
  if (answer != answers_.end()) reading_.hits = (*answer++)->values;
  if (answer != answers_.end()) reading_.hit_rows = (*answer)->values;
  if (!evaluation_) {
    const Model::State& expected = model_.after(step_.number());
    Expect(WithinRounding(weights_, expected.at("weights")), "a pull is not the plain loop's");
    Expect(!model_.options().has_state || WithinRounding(own_, expected.at("own")),
           "a worker's own state is not the plain loop's");
  }
  process_.After(agenda_.UpTo(options_.pace), [this] { SetOptimizer(); });
}

void Trainer::SetOptimizer() {
  const std::optional<Optimizer> optimizer = model_.OptimizerAt(step_.number());
  if (evaluation_ || !optimizer) return Work();
  Send(SetOptimizerCall("weights", *optimizer));
  Then(&Trainer::Work);
}

void Trainer::Work() {
  if (micro_batch_ == step_.micro_batches_size()) return Reduce();
  const int64_t count = step_.micro_batches(micro_batch_++);
  Expect(options_.max_batch == 0 || count <= options_.max_batch, "a micro-batch is too large");
  const auto samples = std::span(step_.batch().indices()).subspan(samples_done_, count);
  samples_done_ += count;
  if (!evaluation_) Send(model_.Gradients(weights_, samples));
  Request marks = model_.Marks(evaluation_.has_value(), step_.batch().epoch(), samples, mark_);
  Send(std::move(marks.call), marks.values);
  Then(abandons_ && agenda_.OneIn(2) ? &Trainer::Commit : &Trainer::Work);
}

void Trainer::Reduce() {
  Send(MakeCall(Verb::kAllReduce, "loss", 1), {Model::Loss(step_.batch().indices())});
  Then(&Trainer::Commit);
}

void Trainer::Commit() {
  Call call = MakeCall(Verb::kCommit);
  call.abandon = std::exchange(abandons_, false);
  if (call.abandon) {
    audit_.Count("a step was abandoned");
  } else {
    loss_ = answers_.front()->values.at(0);
  }
  Send(std::move(call));
  Then(&Trainer::Conclude);
}

void Trainer::Conclude() {
  const bool committed = answers_.front()->reply->outcome().committed();
  Trace(committed ? "commits" : "fails to commit");
  audit_.EndPart(mark_, committed, loss_, reading_);
  next_number_ = step_.number() + (committed ? 1 : 0);
  if (committed && !evaluation_) {
    own_ = {own_[0] + 1, own_[1] + loss_};
    if (model_.options().evaluates && step_.batch().is_new_epoch()) {
      evaluation_ = step_.batch().epoch();
      next_number_.reset();
    }
  }
  if (!quits_) return BeginHit();
  agenda_.OneIn(2) ? Close() : Leave();
}

void Trainer::Leave() {
  Trace("leaves");
  Restartable(&Trainer::Close);
  Send(MakeCall(Verb::kLeave));
  Then(&Trainer::Close);
}

void Trainer::PullResult() {
  Send(MakeCall(Verb::kPull, "weights"));
  Then(&Trainer::Finish);
}

void Trainer::Finish() {
  Trace("is done");
  finished_ = true;
  const Model::State& expected = model_.after(model_.windows(false).size());
  Expect(WithinRounding(answers_.front()->values, expected.at("weights")),
         "the weights do not end as the plain loop's");
  Expect(!model_.options().has_state || !step_.leader() || WithinRounding(own_, expected.at("own")),
         "the leader ends with another state than the plain loop");
  if (!options_.lingers) Close();
}

void Trainer::Send(std::vector<Request> requests) {
  for (Request& request : requests) Send(std::move(request.call), request.values);
}

void Trainer::Send(Call call, const Values& values) {
  calls_.push_back(session_->Submit(std::move(call), values));
}

void Trainer::Then(Stage next) {
  next_ = next;
  if (session_->broken()) process_.Soon([this] { Wake(); });
}

void Trainer::Wake() {
  if (next_ == nullptr) return;
  bool dismissed = false;
  for (const Ticket& call : calls_) {
    if (!call->done() || !call->reply->dismissed()) continue;
    dismissed = true;
    if (!absl::IsDeadlineExceeded(call->status())) continue;
    Expect(has_stalled_, "a worker is dismissed for the slowness of another");
    audit_.Count("a stalled worker was dismissed");
  }
  if (dismissed || session_->broken()) {
    Trace(dismissed ? "is dismissed" : "has lost its stream");
    session_->Break();
    calls_.clear();
    next_ = nullptr;
    return process_.After(agenda_.UpTo(kRetry), [this] { Connect(); });
  }
  for (const Ticket& call : calls_) {
    if (!call->done() || call->status().ok()) continue;
    Trace(call->status().ToString());
    audit_.OnError(run_, /*joining=*/next_ == &Trainer::Resume, call->status());
    return Kill();
  }
  if (!std::ranges::all_of(calls_, &Outcome::done)) return;
  answers_ = std::exchange(calls_, {});
  (this->*std::exchange(next_, nullptr))();
}

void Trainer::Expect(bool condition, std::string_view violation) {
  if (!condition) cluster_.Flag(violation);
}

void Trainer::Trace(std::string_view line) const {
  if (session_ == nullptr) return;
  cluster_.Trace(session_->daemon(), absl::StrCat("s", session_->id(), " ", line));
}

}  // namespace gradkv::sim
