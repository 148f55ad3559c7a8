#include "tests/fuzz/crew.h"

#include <array>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"

namespace gradkv::fuzz {
namespace {

constexpr size_t kMostDataBytes = size_t{2} << 20;

// Most pushes are of these rows, and Look reads them.
constexpr auto kUsualIds = std::to_array<int64_t>({0, 1, 2, 3, 7, -1, INT64_MIN, INT64_MAX});

std::string BytesOf(const auto& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(values[0])};
}

}  // namespace

bool FillData(v1::Request& request, Dice& dice) {
  const absl::StatusOr<TensorSpec> spec = FromProto(request.tensor());
  if (!spec.ok() || request.has_pull() || request.has_init_table()) return spec.ok();
  const bool only_ids = request.has_pull_rows() || request.has_delete_rows();
  size_t ids = only_ids ? spec->elements() : 0;
  if (request.has_push_rows() && !spec->shape.empty()) ids = spec->shape.front();
  const size_t bytes = only_ids ? 0 : spec->bytes();
  if (ids > kMostDataBytes / 64 || bytes > kMostDataBytes) return false;

  std::vector<int64_t> numbers(ids);
  for (int64_t& id : numbers) id = dice.OneIn(4) ? dice.EdgeInteger() : dice.Pick(kUsualIds);

  // In every dtype the mask leaves only numbers that are finite and not negative.
  const bool wild = dice.OneIn(4) && !request.has_supply_order();
  std::array<uint64_t, 31> block;
  for (uint64_t& bits : block) bits = dice.Bits() & (wild ? UINT64_MAX : 0x3fff'3fff'3fff'3fff);
  std::string values = BytesOf(block);
  while (values.size() < bytes) values += values;
  request.set_data(BytesOf(numbers).append(values, 0, bytes));
  return true;
}

Crew::Crew(const Lab& lab, Trial& trial, v1::Request join, const std::vector<int>& hosts)
    : trial_(trial), job_(absl::StrCat("job ", trial.seed())), reader_(lab.OpenLine(0)) {
  reader_->Call(ParseRequest(absl::StrCat("join { job: '", job_, "' }")));
  v1::Join& settings = *join.mutable_join();
  const bool shared = !settings.ticket().empty();
  const int size = static_cast<int>(hosts.size());
  join.set_timeout_seconds(kPatient);
  settings.set_job(job_);
  settings.set_world_size(size);
  if (settings.has_elastic()) settings.mutable_elastic()->set_min_workers(size);
  for (int rank = 0; const int host : hosts) {
    Line& line = *workers_.emplace_back(lab.OpenLine(host));
    settings.set_rank(rank++);
    if (shared) settings.set_ticket(line.ConnectForSegments(lab.socket(host)));
    trial_.Show(absl::StrCat("on daemon ", host), join);
    sent_.emplace_back(&line, line.Send(join));
  }
  for (const absl::Status& status : Await()) joined_.Update(status);
  if (!shared || !joined_.ok()) return;
  for (const std::unique_ptr<Line>& line : workers_) line->MapSegment();
}

void Crew::Send(const Move& move) {
  static constexpr std::array kNames = {"all", "first", "last", "reader"};
  trial_.Show(kNames[static_cast<size_t>(move.who)], move.request);
  const size_t parts = trial_.OneIn(8) ? 2 + trial_.Below(3) : 1;
  const auto send = [&](Line& line) { sent_.emplace_back(&line, line.Send(move.request, parts)); };
  if (move.who == Who::kReader) return send(*reader_);
  if (move.who != Who::kAll)
    return send(*(move.who == Who::kFirst ? workers_[0] : workers_.back()));
  for (const std::unique_ptr<Line>& line : workers_) send(*line);
}

std::vector<absl::Status> Crew::Await() {
  std::vector<absl::Status> outcomes;
  for (const auto& [line, id] : std::exchange(sent_, {})) {
    const std::optional<v1::Reply> reply = line->Await(id);
    outcomes.push_back(reply && !reply->dismissed() ? FromProto(reply->error())
                                                    : absl::CancelledError("the session is over"));
    trial_.Show("    " + outcomes.back().ToString().substr(0, 1000));
  }
  return outcomes;
}

absl::Status Crew::Play(const Move& move) {
  Send(move);
  absl::Status first;
  for (const absl::Status& status : Await()) first.Update(status);
  return first;
}

v1::Reply Crew::ListKeys() { return reader_->Call(ParseRequest("list_keys {}")); }

// A value that there is no memory to read is left out.
Crew::Contents Crew::Look() {
  Contents contents = {{"the keys", ""}};
  const v1::Reply list = ListKeys();
  std::map<std::string, uint64_t> calls;
  for (const v1::KeyInfo& key : list.keys()) {
    contents["the keys"] += key.SerializeAsString();
    v1::Request request;
    if (key.has_table()) {
      request.mutable_pull_rows()->set_key(key.key());
      *request.mutable_tensor() = ToProto(TensorSpec{DType::kInt64, {std::ssize(kUsualIds)}});
      request.set_data(BytesOf(kUsualIds));
    } else {
      request.mutable_pull()->set_key(key.key());
    }
    calls["the value of " + key.key()] = reader_->Send(request);
  }
  for (const auto& [what, id] : calls) {
    const v1::Reply reply = reader_->Await(id).value();
    if (!reply.has_error()) contents[what] = std::string(reply.data());
  }
  return contents;
}

void Crew::RequireUnchanged(const Contents& before) {
  RequireOk(FromProto(workers_[0]->Call(ParseRequest("list_keys {}")).error()),
            "a job goes on after a refused call");
  for (const auto& [what, now] : Look()) {
    Require(!before.contains(what) || before.at(what) == now, "a refused call changes nothing",
            what);
  }
  trial_.Count("refusals that changed nothing");
}

}  // namespace gradkv::fuzz
