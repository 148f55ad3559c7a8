#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tests/fuzz/crew.h"
#include "tests/fuzz/fuzzers.h"
#include "tests/fuzz/mutate_message.h"

namespace gradkv::fuzz {
namespace {

// Names in the seeds, and paths. None leads out of the lab's folder.
constexpr auto kRequestWords = std::to_array<std::string_view>(
    {"w", "w", "b", "t", "t", "sum", "train", "saved", "", ".", "a/b", "../outside", "link/in",
     "a/../../new", "\"\n\x1B\u202E", std::string_view("a\0b", 3)});

// The moves of a turn are in flight together.
using Turn = std::vector<Move>;

struct Script {
  v1::Request join;
  std::vector<Turn> turns;
};

Move ParseMove(std::string_view text) {
  const Who who = absl::ConsumePrefix(&text, "reader:")  ? Who::kReader
                  : absl::ConsumePrefix(&text, "first:") ? Who::kFirst
                                                         : Who::kAll;
  return {ParseRequest(std::string(text)), who};
}

std::vector<Script> ReadScripts() {
  std::vector<Script> scripts;
  const std::string text = ReadSample("tests/fuzz/seeds/sessions.txt");
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    if (line.starts_with('#')) continue;
    if (line.starts_with("join")) {
      scripts.push_back({ParseMove(line).request});
    } else {
      if (!line.starts_with('&')) scripts.back().turns.emplace_back();
      scripts.back().turns.back().push_back(ParseMove(absl::StripPrefix(line, "&")));
    }
  }
  return scripts;
}

bool IsRefusal(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status) ||
         absl::IsNotFound(status);
}

// One input: a script's turns, some of them after a mutant of one of their moves.
class Performance {
 public:
  Performance(const Lab& lab, Trial& trial, const Script& script)
      : lab_(lab), trial_(trial), script_(script), crew_(lab, trial, Join(), Hosts()) {}

  void Run() {
    RequireOk(crew_.joined(), "the workers can join");
    for (Turn turn : script_.turns) {
      for (Move& move : turn) Place(move);
      while (!over_ && trial_.OneIn(3)) TryMutant(Mutant(trial_.Pick(turn)));
      if (over_) return;
      PlayTurn(turn);
    }
    if (trial_.OneIn(2)) TryStranger();
    if (trial_.OneIn(2)) crew_.Play({ParseRequest("close {}")}).IgnoreError();
  }

 private:
  v1::Request Join() {
    v1::Request join = script_.join;
    if (shared_) join.mutable_join()->set_ticket("any");
    return join;
  }

  std::vector<int> Hosts() {
    return trial_.Pick(std::vector<std::vector<int>>{{0}, {0}, {0, 0}, {0, 1}});
  }

  void Place(Move& move) {
    v1::Request& request = move.request;
    if (!shared_ || move.who == Who::kReader || !request.has_tensor() || trial_.OneIn(3)) return;
    const auto place = [](v1::SharedRange& range, size_t offset) {
      range.set_segment(Line::kSegment);
      range.set_offset(offset);
    };
    place(*request.mutable_input(), 64);
    if (request.has_pull() || request.has_push_pull() || request.has_all_reduce()) {
      place(*request.mutable_output(), trial_.OneIn(2) ? 64 : Line::kSegmentBytes / 2);
    }
  }

  Move Mutant(Move move) {
    if (trial_.OneIn(10)) move.who = trial_.Pick(std::array{Who::kFirst, Who::kLast, Who::kReader});
    v1::Request& request = move.request;
    MutateMessage(request, kRequestWords, trial_);
    if (!FillData(request, trial_) && trial_.OneIn(2)) {
      // With no weight, a tensor of any size needs no data.
      if (request.has_push()) request.mutable_push()->set_weight(0);
      if (request.has_push_pull()) request.mutable_push_pull()->set_weight(0);
      if (request.has_push_rows()) request.mutable_push_rows()->set_weight(0);
      if (request.has_all_reduce()) request.mutable_all_reduce()->set_weight(0);
    }
    if (trial_.OneIn(16)) {
      std::string data(request.data());
      data.resize(trial_.OneIn(2) ? data.size() + 1 + trial_.Below(8) : data.size() / 2);
      request.set_data(data);
    }
    if (request.timeout_seconds() == 0) request.set_timeout_seconds(kHasty);
    return move;
  }

  void TryMutant(const Move& move) {
    const v1::Request& request = move.request;
    const bool by_some = move.who == Who::kFirst || move.who == Who::kLast;
    // The streams are cut with a call in flight that may wait for any time.
    over_ = request.timeout_seconds() > kHasty || request.has_close();
    if (over_ || trial_.OneIn(12)) {
      on_script_ = settled_ = false;
      return crew_.Send(move);
    }
    const std::optional<Crew::Contents> before =
        settled_ ? std::optional(crew_.Look()) : std::nullopt;
    crew_.Send(move);
    const std::vector<absl::Status> outcomes = Await();
    const bool refused = std::ranges::all_of(outcomes, IsRefusal);
    trial_.Count(outcomes.back().ok() ? "accepted" : refused ? "refused" : "failed");
    // A plan that does not fit its order has still taken its pass.
    on_script_ &= !request.get_batch().plan().has_order_from();
    if (refused && before && !over_) return crew_.RequireUnchanged(*before);
    on_script_ = false;
    settled_ &= !by_some && !request.has_leave();
  }

  void PlayTurn(const Turn& turn) {
    for (Move move : turn) {
      FillData(move.request, trial_);
      move.request.set_timeout_seconds(on_script_ ? kPatient : kHasty);
      settled_ &= !move.request.has_leave();
      crew_.Send(move);
    }
    for (const absl::Status& status : Await()) {
      if (on_script_) RequireOk(status, "a correct call succeeds, also after refused ones");
    }
  }

  std::vector<absl::Status> Await() {
    std::vector<absl::Status> outcomes = crew_.Await();
    for (const absl::Status& status : outcomes) {
      Require(status.message().size() < 20'000, "an error does not repeat a long request");
      over_ |= absl::IsCancelled(status);
      settled_ &= status.ok() || IsRefusal(status);
    }
    return outcomes;
  }

  // Another client, with a Join that is not quite right.
  void TryStranger() {
    v1::Request join = script_.join;
    join.mutable_join()->set_job(trial_.OneIn(2) ? crew_.job() : "other");
    join.mutable_join()->set_rank(0);
    join.mutable_join()->set_world_size(1);
    MutateMessage(*join.mutable_join(), kRequestWords, trial_);
    join.set_timeout_seconds(kHasty);
    trial_.Show("stranger", join);
    const std::unique_ptr<Line> line = lab_.OpenLine(trial_.Below(Lab::kHosts));
    if (line->Call(join).has_error()) return;
    v1::Request request = script_.turns.front().front().request;
    FillData(request, trial_);
    request.set_timeout_seconds(kHasty);
    line->Await(line->Send(request));
  }

  const Lab& lab_;
  Trial& trial_;
  const Script& script_;
  const bool shared_ = !script_.join.join().ticket().empty() || trial_.OneIn(2);
  Crew crew_;

  bool on_script_ = true;  // Every mutant has been refused.
  bool settled_ = true;    // Nothing but the next call can change what the reader sees.
  bool over_ = false;
};

}  // namespace

Fuzzer RequestFuzzer() {
  return [lab = std::make_shared<Lab>(), scripts = ReadScripts()](Trial& trial) {
    Performance(*lab, trial, scripts[trial.Below(scripts.size())]).Run();
    lab->Reset();
  };
}

}  // namespace gradkv::fuzz
