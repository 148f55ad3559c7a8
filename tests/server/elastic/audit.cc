#include "tests/server/elastic/audit.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "absl/strings/str_cat.h"

namespace gradkv::sim {

Audit::Audit(Cluster& cluster, const Model& model)
    : cluster_(cluster), model_(model), inquest_(cluster, model.options(), reached_) {
  cluster_.Observe(*this);
}

void Audit::OnMessage(const Daemon& receiver, const peer::Message& message) {
  if (message.has_ready()) Count(kReadyCame);
  if (message.has_handover()) Count(kHandoverCame);
  if (message.has_cutoff()) Count("a step had a hub");
  if (receiver.view() == nullptr) return;
  const uint64_t own = receiver.view()->proto().number();
  if (message.header().view() > own) Count("a message came before its view");
  if (message.header().view() < own) Count("a message came after its view");
}

void Audit::OnAnswer(const Daemon& daemon, uint64_t session, const v1::Reply& reply) {
  if (reply.dismissed()) inquest_.OnWorkerGone(daemon, session);
  if (daemon.view() == nullptr) {
    has_missed_a_commit_ |= reply.outcome().committed();
    return;
  }
  if (reply.step().has_batch()) inquest_.OnStepOpen(daemon);
  if (reply.outcome().committed()) inquest_.OnCommit(daemon, session);
  if (reply.step().has_batch() || reply.outcome().committed()) Inspect(daemon);
}

void Audit::OnFarewell(const Daemon& daemon, uint64_t session) {
  inquest_.OnWorkerGone(daemon, session);
}

// Two sides of a partition that both committed would differ here, by their marks.
void Audit::Inspect(const Daemon& daemon) {
  const Holdings& holdings = daemon.job()->holdings();
  const std::map<std::string, Copy> copies = CopiesIn(holdings.store, Mode::kSync, Model::RowIds());
  if (!copies.contains("marks")) return cluster_.Flag("a daemon takes a step without its keys");
  Run& run = runs_[daemon.view()->proto().incarnation()];
  if (run.after.empty() && CountSteps(copies.at("marks").values, false) > holdings.committed) {
    Count("a checkpoint was restored");
  }
  std::map<std::string, Copy>& known = run.after[holdings.committed];
  if (known.empty()) CheckAgainstPlainLoop(copies);
  for (const auto& [name, copy] : copies) {
    if (known.try_emplace(name, copy).first->second.bits == copy.bits) continue;
    cluster_.Flag(absl::StrCat("copies of ", name, " differ after ", holdings.committed, " steps"));
  }
}

void Audit::CheckAgainstPlainLoop(const std::map<std::string, Copy>& copies) {
  const Values& marks = copies.at("marks").values;
  CountSteps(marks, /*evaluation=*/true);
  for (const auto& [name, expected] : model_.after(CountSteps(marks, /*evaluation=*/false))) {
    if (name == "own" || name == "rows") continue;  // Workers check these.
    Expect(
        copies.contains(name) && WithinRounding(copies.at(name).values, expected, name == "coded"),
        absl::StrCat(name, " is not the plain loop's"));
  }
}

size_t Audit::CountSteps(const Values& marks, bool evaluation) {
  size_t steps = 0;
  std::optional<int64_t> gap_in;  // An epoch. Its evaluation may be given up, but training never.
  for (const Model::Window& window : model_.windows(evaluation)) {
    size_t marked = 0;
    for (const int64_t sample : window.samples) {
      const float mark = marks.at(model_.PlaceOfMark(evaluation, window.epoch, sample));
      Expect(mark < 2 * Model::kFirstMark, "a sample counts twice in an epoch");
      Expect(mark == 0 || mark >= Model::kFirstMark, "a sample counts in part");
      marked += mark != 0;
    }
    if (marked == 0) {
      gap_in = window.epoch;
      continue;
    }
    Expect(marked == window.samples.size(), "a step is committed in part");
    Expect(!gap_in || (evaluation && *gap_in < window.epoch), "a step is passed over");
    ++steps;
  }
  return steps;
}

// An evaluation that was given up leaves a gap, so its steps are known by their position.
const Model::Window* Audit::WindowOf(const Part& part) const {
  const std::vector<Model::Window>& windows = model_.windows(part.evaluation);
  for (size_t i = 0; i < windows.size(); ++i) {
    if (std::abs(windows[i].epoch_detail - part.step.batch().epoch_detail()) > 1e-9) continue;
    if (part.evaluation || std::cmp_equal(i, part.step.number())) return &windows[i];
  }
  return nullptr;
}

int Audit::BeginPart(uint64_t run, bool evaluation, const v1::Step& step) {
  const Model::Window* window = WindowOf(parts_.emplace_back(Part{run, evaluation, step}));
  int64_t in_micro_batches = 0;
  for (const int64_t size : step.micro_batches()) in_micro_batches += size;
  const bool fits = window != nullptr && window->epoch == step.batch().epoch() &&
                    std::ssize(window->samples) == step.batch().global_size() &&
                    in_micro_batches == step.batch().indices_size() &&
                    std::ranges::all_of(step.batch().indices(), [window](int64_t sample) {
                      return std::ranges::count(window->samples, sample) == 1;
                    });
  Expect(fits, "a worker's part is not from its step's global batch");
  return fits ? Model::kFirstMark + std::ssize(parts_) - 1 : 0;
}

Audit::Reading Audit::BeginReading(uint64_t run) const {
  Reading reading;
  for (int number = 0; number < std::ssize(hits_); ++number) {
    if (hits_[number].acknowledged && hits_[number].run == run) reading.hits_due.push_back(number);
  }
  return reading;
}

void Audit::EndPart(int mark, bool committed, float loss, const Reading& reading) {
  Part& part = parts_.at(mark - Model::kFirstMark);
  part.committed = committed;
  Count(committed ? kPartCommitted : "a worker had to redo a step");
  if (!committed) return;
  Expect(loss == Model::Loss(WindowOf(part)->samples), "an all-reduce is not of the global batch");
  if (model_.options().tables && !part.evaluation) {
    Expect(WithinRounding(reading.rows, model_.after(part.step.number()).at("rows")),
           "the rows are not the plain loop's");
  }
  CheckHits(part.run, reading);
}

void Audit::CheckParts() {
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Part& part = parts_[i];
    if (!part.committed || !runs_.contains(part.run)) continue;
    const Values& marks = runs_.at(part.run).marks();
    for (const int64_t sample : part.step.batch().indices()) {
      const size_t place = model_.PlaceOfMark(part.evaluation, part.step.batch().epoch(), sample);
      if (marks[place] == 0 && has_missed_a_commit_) continue;
      Expect(*part.committed == (marks[place] == static_cast<float>(Model::kFirstMark + i)),
             *part.committed ? "a step is not in, though commit said so"
                             : "a step is in, though commit said it was not");
    }
  }
}

std::optional<int> Audit::BeginHit() {
  if (hits_.size() == Model::kPushes) return std::nullopt;
  hits_.emplace_back();
  return std::ssize(hits_) - 1;
}

void Audit::SendHit(int number, uint64_t run) {
  std::optional<uint64_t>& known = hits_[number].run;
  if (known) Count("an asynchronous push was sent again");
  known = known.value_or(run) == run ? run : 0;
}

Ids Audit::hit_ids() const {
  Ids ids;
  for (int number = 0; number < std::ssize(hits_); ++number) {
    std::ranges::copy(Model::HitIds(number), std::back_inserter(ids));
  }
  return ids;
}

void Audit::CheckHits(uint64_t run, const Reading& reading) {
  const auto check = [&](size_t number, float times) {
    if (number >= hits_.size() || hits_[number].run != run) return;
    Expect(times <= 1, "an asynchronous push is applied twice");
    Expect(times >= 1 || std::ranges::count(reading.hits_due, number) == 0,
           "an acknowledged asynchronous push is lost");
  };
  for (size_t i = 0; i < reading.hits.size(); ++i) check(i, reading.hits[i]);
  for (size_t i = 0; i < reading.hit_rows.size(); ++i) {
    check(i / Model::HitIds(0).size(), Model::TimesHit(reading.hit_rows[i]));
  }
}

void Audit::CheckBackups() {
  const peer::View& view = cluster_.succession().view();
  std::map<std::string, std::vector<Copy>> all;
  for (const peer::View::Host& host : view.hosts()) {
    const Daemon& daemon = cluster_.Find(host.daemon().id());
    if (daemon.view() == nullptr) return;  // All have died, and nobody has come for the record.
    const Store& store = daemon.job()->holdings().store;
    for (const auto& [mode, ids] :
         {std::pair(Mode::kSync, Model::RowIds()), std::pair(Mode::kAsync, hit_ids())}) {
      for (auto& [name, copy] : CopiesIn(store, mode, ids)) all[name].push_back(std::move(copy));
    }
  }
  for (const auto& [name, copies] : all) {
    const bool homed = name == "hits" || name.find('/') != std::string::npos;
    Expect(std::ssize(copies) == (homed ? std::min(2, view.hosts_size()) : view.hosts_size()),
           absl::StrCat(name, " has ", copies.size(), " copies on ", view.hosts_size(), " hosts"));
    Expect(std::ranges::count(copies, copies.front().bits, &Copy::bits) == std::ssize(copies),
           absl::StrCat("copies of ", name, " differ at rest"));
  }
  if (!all.contains("hits")) return;
  Reading reading = BeginReading(view.incarnation());
  reading.hits = all["hits"].front().values;
  CheckHits(view.incarnation(), reading);
  Count("backups were compared at rest");
}

void Audit::OnError(uint64_t run, bool joining, const absl::Status& error) {
  const bool ends_the_run = absl::IsDataLoss(error) || absl::IsUnavailable(error);
  if (ends_the_run && inquest_.LostData(joining ? 0 : run)) return;
  if (absl::IsNotFound(error) && joining && inquest_.IsOver(run)) {
    return Count("a worker came back to a run that was over");
  }
  if (absl::IsDeadlineExceeded(error) && timeouts_excused_)
    return Count("a worker gave up waiting");
  cluster_.Flag(absl::StrCat("a worker failed for no reason: ", error.ToString()));
}

void Audit::Expect(bool condition, std::string_view violation) {
  if (!condition) cluster_.Flag(violation);
}

}  // namespace gradkv::sim
