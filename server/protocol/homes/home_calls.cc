#include "server/protocol/homes/home_calls.h"

#include <algorithm>
#include <array>
#include <utility>

#include "proto/convert.h"
#include "server/protocol/homes/packed_push.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

Letter PushLetter(const Call& call, absl::Cord data) {
  Letter letter{.data = std::move(data)};
  peer::Errand::Push& push = *letter.errand().mutable_push();
  push.set_rank(Number(call.rank));
  push.set_has_weight(call.weight > 0);
  push.set_retry_id(call.retry_id);
  return letter;
}

}  // namespace

RowList RowsOf(const Call& call, const TensorSpec& row) {
  return {call.input, call.verb == Verb::kPushRows ? row.bytes() : 0};
}

void HomeCalls::Begin(const CallPtr& call, std::shared_ptr<const StoredKey> key) {
  const Trip trip{call, {peer::Header::SPACE_KEY, call->name, key->generation()}, std::move(key)};
  switch (call->verb) {
    case Verb::kPush:
    case Verb::kPushPull:
      return call->input.gpu() && call->input.size() > 0 ? Download(trip) : Push(trip, call->input);
    case Verb::kPull:
      return Pull(trip);
    case Verb::kPullRows:
      return PullRows(trip);
    case Verb::kExportRows:
      return ExportRows(trip);
    case Verb::kSetOptimizer: {
      Letter letter;
      *letter.errand().mutable_set_optimizer() = ToProto(*call->optimizer);
      return Ask(trip, {{directory_.HomeOfKey(call->name)}}, {letter});
    }
    default:
      return ChangeRows(trip);
  }
}

void HomeCalls::Download(const Trip& trip) {
  const Buffer& input = trip.call->input;
  const absl::StatusOr<Buffer> copy = context_.budget().Allocate(input.size());
  if (!copy.ok()) return context_.calls().Refuse(*trip.call, copy.status());
  const ChunkLayout layout = context_.view().Layout(trip.id.name, input.size());
  const auto missing = std::make_shared<size_t>(layout.count());
  for (size_t chunk = 0; chunk < layout.count(); ++chunk) {
    context_.Pass({.dtype = trip.key->spec().dtype,
                   .bytes = layout.size(chunk),
                   .chunk = chunk,
                   .chunk_count = layout.count(),
                   .inputs = {{context_.view().PlaceOnHost(trip.call->rank),
                               input.data() + layout.offset(chunk), 1, input.gpu()}},
                   .result = copy->data() + layout.offset(chunk)},
                  [this, trip, missing, copy = *copy] {
                    if (--*missing == 0) Push(trip, copy);
                  });
  }
}

void HomeCalls::Push(const Trip& trip, const Buffer& input) {
  if (input.size() == 0) return SendPush(trip, {});
  const KeyDefinition& definition = trip.key->definition();
  if (!IsPacked(definition, Number(trip.call->rank), trip.call->retry_id)) {
    return SendPush(trip, input.Lend());
  }
  // This host's workers share the residual.
  turns_.Take(*trip.key, [this, trip, input, &definition] {
    context_.Produce(
        input.size(),
        [&definition, input, residual = residuals_.OfPartials(trip.id)] {
          return Pack(definition, input, Floats(residual));
        },
        [this, trip](absl::Cord packed) {
          SendPush(trip, std::move(packed));
          turns_.End(*trip.key);
        });
  });
}

void HomeCalls::SendPush(const Trip& trip, absl::Cord data) {
  errands_.Ask(directory_.HomeOfKey(trip.id.name), trip.id, PushLetter(*trip.call, std::move(data)),
               trip.call->priority, [this, trip](const absl::StatusOr<Letter>& result) {
                 if (!result.ok()) return context_.calls().Refuse(*trip.call, result.status());
                 if (trip.call->verb == Verb::kPushPull) return Pull(trip);
                 v1::Reply reply;
                 reply.set_round(result->parcel.result().round());
                 reply.set_weight(trip.call->weight);
                 context_.calls().Answer(*trip.call, std::move(reply));
               });
}

void HomeCalls::Pull(const Trip& trip) {
  Letter letter;
  letter.errand().mutable_pull()->set_rank(Number(trip.call->rank));
  letter.errand().mutable_pull()->set_timeout_seconds(absl::ToDoubleSeconds(trip.call->timeout));
  const HostId home = directory_.HomeOfKey(trip.id.name);
  errands_.Ask(home, trip.id, std::move(letter), trip.call->priority,
               [this, trip, home](const absl::StatusOr<Letter>& result) {
                 Call& call = *trip.call;
                 const bool pushed = call.verb == Verb::kPushPull;
                 if (!result.ok()) {
                   return context_.calls().Refuse(
                       call, pushed ? WithContext("the push was applied, but", result.status())
                                    : result.status());
                 }
                 if (result->data.size() != trip.key->spec().bytes()) {
                   return context_.FailOnMalformed(home, "value");
                 }
                 v1::Reply reply;
                 reply.set_round(result->parcel.result().round());
                 if (pushed) reply.set_weight(call.weight);
                 *reply.add_tensors() = ToProto(trip.key->spec());
                 reply.set_data(result->data);
                 context_.calls().Answer(call, std::move(reply));
               });
}

// Every home hears of every push, so that all count the same steps.
void HomeCalls::ChangeRows(const Trip& trip) {
  const RowList rows = RowsOf(*trip.call, trip.key->spec());
  context_.Produce(
      rows.bytes.size(),
      [this, rows, row = trip.key->spec()] {
        const std::array<ScaledRows, 1> alone = {{{rows, 1}}};
        return SplitRows(rows.row_bytes > 0 ? SumRows(row, alone) : rows, directory_.placement());
      },
      [this, trip](const std::vector<RowList>& parts) {
        std::vector<Letter> letters;
        for (const RowList& part : parts) {
          Letter& letter = letters.emplace_back(PushLetter(*trip.call, part.bytes.Lend()));
          if (trip.call->verb == Verb::kDeleteRows) letter.errand().mutable_delete_rows();
        }
        Ask(trip, directory_.homes(), std::move(letters));
      });
}

void HomeCalls::PullRows(const Trip& trip) {
  const RowList ids = RowsOf(*trip.call, trip.key->spec());
  const absl::StatusOr<Buffer> output =
      context_.budget().Allocate(ids.count() * trip.key->spec().bytes());
  if (!output.ok()) return context_.calls().Refuse(*trip.call, output.status());
  context_.Produce(
      ids.bytes.size(), [this, ids] { return SplitRows(ids, directory_.placement()); },
      [this, trip, output = *output](const std::vector<RowList>& parts) {
        std::vector<Letter> letters;
        for (const RowList& part : parts) {
          letters.emplace_back(Letter{.data = part.bytes.Lend()}).errand().mutable_pull_rows();
        }
        errands_.AskAll(directory_.homes(), trip.id, std::move(letters), trip.call->priority,
                        [this, trip, output](const absl::StatusOr<std::vector<Letter>>& rows) {
                          if (!rows.ok()) return context_.calls().Refuse(*trip.call, rows.status());
                          MergeRows(trip, output, *rows);
                        });
      });
}

void HomeCalls::MergeRows(const Trip& trip, const Buffer& output,
                          const std::vector<Letter>& parts) {
  std::vector<absl::Cord> rows(parts.size());
  std::ranges::transform(parts, rows.begin(), &Letter::data);
  context_.Produce(
      output.size(),
      [this, ids = RowsOf(*trip.call, trip.key->spec()), rows = std::move(rows),
       row_bytes = trip.key->spec().bytes(), output] {
        return gradkv::MergeRows(ids, directory_.placement(), rows, row_bytes, output.data());
      },
      [this, trip, output](bool fits) {
        if (!fits) {
          return context_.calls().Refuse(
              *trip.call, absl::InvalidArgumentError("the ids changed during the call"));
        }
        v1::Reply reply;
        v1::TensorSpec& spec = *reply.add_tensors() =
            ToProto(TensorSpec{trip.key->spec().dtype, trip.call->tensor.shape});
        spec.add_shape(trip.key->spec().shape.front());
        reply.set_data(output.Lend());
        context_.calls().Answer(*trip.call, std::move(reply));
      });
}

void HomeCalls::ExportRows(const Trip& trip) {
  Letter letter;
  letter.errand().mutable_export_rows()->set_part(trip.call->part);
  errands_.Ask(directory_.HomeOfShard(trip.call->part), trip.id, std::move(letter), 0,
               [this, trip](const absl::StatusOr<Letter>& result) {
                 if (!result.ok()) return context_.calls().Refuse(*trip.call, result.status());
                 v1::Reply reply;
                 // In order of name, so the ids come first.
                 for (const auto& field : result->parcel.fields()) {
                   *reply.add_tensors() = field.tensor();
                 }
                 reply.set_data(result->data);
                 context_.calls().Answer(*trip.call, std::move(reply));
               });
}

void HomeCalls::Ask(const Trip& trip, std::span<const HostId> homes, std::vector<Letter> letters) {
  errands_.AskAll(homes, trip.id, std::move(letters), trip.call->priority,
                  [this, call = trip.call](const absl::StatusOr<std::vector<Letter>>& results) {
                    results.ok() ? context_.calls().Answer(*call)
                                 : context_.calls().Refuse(*call, results.status());
                  });
}

}  // namespace gradkv
