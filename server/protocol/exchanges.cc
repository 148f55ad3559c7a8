#include "server/protocol/exchanges.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "proto/convert.h"
#include "server/codecs/codecs.h"
#include "server/protocol/wording.h"
#include "tensor/stepper.h"

namespace gradkv {
namespace {

// Local reductions and encodings in flight for one exchange. Enough to keep every thread or tree
// busy; few enough that totals, and other keys, do not queue behind the whole tensor.
constexpr size_t kMostReducing = 16;

// An all-reduce that never leaves one host's GPUs is one pass, which the back end cuts up itself.
ChunkLayout LayOut(const ExchangePlan& plan, const View& view) {
  const size_t bytes = plan.signature.tensor.bytes();
  const auto on_gpu = [](const auto& end) { return end.data.gpu().has_value(); };
  if (view.hosts().size() == 1 && !plan.key && !plan.copy && !plan.inputs.empty() &&
      !plan.signature.compression.active() && std::ranges::all_of(plan.inputs, on_gpu) &&
      std::ranges::all_of(plan.outputs, on_gpu)) {
    return ChunkLayout::Whole(bytes);
  }
  return plan.signature.compression.active() ? view.Layout(plan.id.name, bytes)
                                             : view.PlainLayout(plan.id.name, bytes);
}

}  // namespace

struct Exchanges::Exchange {
  struct Staged {
    absl::Cord total;
    double squares;
  };
  struct Cycle {
    absl::Time start;
    size_t last_chunk;
  };

  Exchange(ExchangePlan plan, Done done, const View& view)
      : plan(std::move(plan)),
        done(std::move(done)),
        layout(LayOut(this->plan, view)),
        answered(layout.count()),
        filled(layout.count()),
        unfinished(layout.count()) {
    for (const ExchangePlan::Input& input : this->plan.inputs) local_weight += input.weight;
    const Signature& signature = this->plan.signature;
    alone = view.hosts().size() == 1 && local_weight > 0 && layout.size(0) > 0 &&
            !signature.compression.active();
    if (alone) outcome = {signature.operation, local_weight, {}, signature.optimizer};
  }

  bool in_place() const {
    return plan.inputs.size() == 1 && plan.outputs.size() == 1 && !plan.key && !plan.copy &&
           plan.inputs[0].data.data() == plan.outputs[0].data.data() && !plan.inputs[0].data.gpu();
  }

  LocalPass NewPass(size_t chunk) const {
    return {.dtype = plan.signature.tensor.dtype,
            .bytes = layout.size(chunk),
            .chunk = chunk,
            .chunk_count = layout.count(),
            .reduce = plan.signature.reduce};
  }

  void AddDestinations(LocalPass& pass) const {
    const size_t offset = layout.offset(pass.chunk);
    for (const ExchangePlan::Output& output : plan.outputs) {
      pass.outputs.push_back({output.worker, output.data.data() + offset, output.data.gpu()});
    }
    if (plan.copy) pass.result = plan.copy->data() + offset;
  }

  // The key's newest bytes, without pinning them, which would make the next update copy.
  absl::Cord KeyChunk(size_t chunk) const {
    const auto* first =
        reinterpret_cast<const char*>(plan.key->value()->newest()) + layout.offset(chunk);
    return absl::MakeCordFromExternal(std::string_view(first, layout.size(chunk)), [] {});
  }

  const ExchangePlan plan;
  Done done;
  const ChunkLayout layout;
  double local_weight = 0;
  bool alone = false;  // The local reduction is already the total.

  size_t next_chunk = 0;
  size_t reducing = 0;
  std::vector<bool> answered;
  std::vector<bool> filled;  // By TakeInPlace.
  size_t oldest_unanswered = 0;
  size_t wire_bytes = layout.size(0);  // Of a chunk: once one is encoded, of that.
  std::optional<Cycle> cycle;          // That is being timed for the window.
  size_t unfinished;
  std::map<size_t, Staged> staged;  // By chunk.
  std::optional<DenseValue::Update> update;
  ExchangeOutcome outcome;
};

void Exchanges::Begin(ExchangePlan plan, Done done) {
  const auto exchange =
      std::make_shared<Exchange>(std::move(plan), std::move(done), context_.view());
  CHECK(open_.emplace(exchange->plan.id, exchange).second);
  ReduceChunks(exchange);
}

void Exchanges::ReduceChunks(const Ptr& exchange) {
  size_t end = exchange->layout.count();
  if (!exchange->alone && !exchange->plan.inputs.empty()) {
    end = std::min(end, exchange->oldest_unanswered + window_.Chunks(exchange->wire_bytes));
  }
  while (exchange->next_chunk < end && exchange->reducing < kMostReducing) {
    ReduceChunk(exchange, exchange->next_chunk++);
  }
}

// A cycle begins only after a total, so that it never includes the wait for a late worker.
void Exchanges::Slide(const Ptr& exchange, absl::Time now) {
  size_t& oldest = exchange->oldest_unanswered;
  while (oldest < exchange->next_chunk && exchange->answered[oldest]) ++oldest;
  if (exchange->cycle && oldest > exchange->cycle->last_chunk) {
    window_.OnCycle(now - std::exchange(exchange->cycle, std::nullopt)->start);
  }
  const size_t sent_before = exchange->next_chunk;
  ReduceChunks(exchange);
  if (!exchange->cycle && exchange->next_chunk > sent_before &&
      exchange->next_chunk < exchange->layout.count()) {
    exchange->cycle = {now, exchange->next_chunk - 1};
  }
}

void Exchanges::ReduceChunk(const Ptr& exchange, size_t chunk) {
  const ExchangePlan& plan = exchange->plan;
  const size_t offset = exchange->layout.offset(chunk);
  const size_t bytes = exchange->layout.size(chunk);
  if (plan.inputs.empty() || bytes == 0) return Forward(exchange, chunk, {});
  const bool up_and_down = exchange->alone && !plan.key;
  if (plan.inputs.size() == 1 && !up_and_down && !plan.inputs[0].data.gpu()) {
    // The worker's buffer is sent as it is. Nothing overwrites it before its total is known.
    return Forward(exchange, chunk, plan.inputs[0].data.Slice(offset, bytes).Lend());
  }

  LocalPass pass = exchange->NewPass(chunk);
  for (const ExchangePlan::Input& input : plan.inputs) {
    pass.inputs.push_back(
        {input.worker, input.data.data() + offset, input.weight, input.data.gpu()});
  }
  std::optional<Buffer> partial;
  if (up_and_down) {
    exchange->AddDestinations(pass);
  } else {
    partial = Buffer::Allocate(bytes);
    pass.result = partial->data();
  }
  ++exchange->reducing;
  context_.Pass(std::move(pass), [this, exchange, chunk, partial = std::move(partial)] {
    --exchange->reducing;
    partial ? Forward(exchange, chunk, partial->Lend()) : FinishChunk(exchange);
    ReduceChunks(exchange);
  });
}

void Exchanges::Forward(const Ptr& exchange, size_t chunk, absl::Cord partial) {
  if (exchange->alone) return Accept(exchange, chunk, std::move(partial));
  const Signature& signature = exchange->plan.signature;
  if (partial.empty() || !signature.compression.active()) {
    return SendPartial(*exchange, chunk, partial);
  }
  ++exchange->reducing;
  context_.Produce(
      exchange->layout.size(chunk),
      [&signature, partial = std::move(partial),
       residual = residuals_.OfPartial(exchange->plan.id, chunk)] {
        return EncodePartial(signature.compression, signature.tensor.dtype, partial,
                             Floats(residual));
      },
      [this, exchange, chunk](const absl::Cord& encoded) {
        --exchange->reducing;
        exchange->wire_bytes = encoded.size();
        SendPartial(*exchange, chunk, encoded);
        ReduceChunks(exchange);
      });
}

void Exchanges::SendPartial(const Exchange& exchange, size_t chunk, const absl::Cord& partial) {
  const ExchangePlan& plan = exchange.plan;
  peer::Message message = context_.NewMessage(plan.id);
  message.set_data(partial);
  message.set_priority(plan.priority);
  peer::Partial& body = *message.mutable_partial();
  body.set_chunk(chunk);
  *body.mutable_signature() = plan.signature.ToProto();
  body.set_rank(Number(plan.witness));
  body.set_weight(exchange.local_weight);
  body.set_passive(plan.passive);
  if (plan.signature.compression.active()) body.set_residuals_since(residuals_.Since(plan.id));
  body.mutable_shapes()->Add(plan.shapes.begin(), plan.shapes.end());
  context_.Send(exchange.layout.owner(chunk), std::move(message));
}

Buffer Exchanges::TakeInPlace(const RoundId& id, size_t chunk, size_t bytes) {
  const auto found = open_.find(id);
  if (found == open_.end()) return {};
  Exchange& exchange = *found->second;
  if (!exchange.in_place() || chunk >= exchange.next_chunk ||
      exchange.layout.size(chunk) != bytes) {
    return {};
  }
  exchange.filled[chunk] = true;
  return exchange.plan.outputs[0].data.Slice(exchange.layout.offset(chunk), bytes);
}

void Exchanges::OnTotal(HostId from, const peer::Message& message, absl::Time now) {
  const auto found = open_.find(RoundId::Of(message.header()));
  const peer::Total& total = message.total();
  const size_t chunk = total.chunk();
  const auto optimizer = FromProto(total.optimizer(), DType::kFloat32);
  if (found == open_.end() || chunk >= found->second->next_chunk ||
      found->second->answered[chunk] || !optimizer.ok()) {
    return context_.FailOnMalformed(from, "total");
  }
  const Ptr exchange = found->second;
  exchange->answered[chunk] = true;
  exchange->outcome = {total.operation(),
                       total.weight(),
                       {total.shapes().begin(), total.shapes().end()},
                       *optimizer};
  if (total.operation() == peer::OPERATION_DELETE) {
    exchange->unfinished = 1;  // A passive host expected a push, with all its chunks.
    return FinishChunk(exchange);
  }
  Slide(exchange, now);
  const size_t bytes = total.weight() > 0 ? exchange->layout.size(chunk) : 0;
  if (bytes > 0 && exchange->plan.signature.compression.active()) {
    return Decode(exchange, from, chunk, message.data());
  }
  if (message.data().size() != bytes) return context_.FailOnMalformed(from, "total");
  Accept(exchange, chunk, message.data());
}

void Exchanges::Decode(const Ptr& exchange, HostId from, size_t chunk, absl::Cord total) {
  const Buffer decoded = Buffer::Allocate(exchange->layout.size(chunk));
  context_.Produce(
      decoded.size(),
      [&signature = exchange->plan.signature, total = std::move(total), decoded] {
        const DType dtype = signature.tensor.dtype;
        return DecodeTotal(signature.compression, total, dtype, decoded.size() / ElementSize(dtype),
                           decoded.data());
      },
      [this, exchange, from, chunk, decoded](const absl::Status& status) {
        if (!status.ok()) return context_.FailOnMalformed(from, "total");
        Accept(exchange, chunk, decoded.Lend());
      });
}

// `total` is empty if the round's weight is 0.
void Exchanges::Accept(const Ptr& exchange, size_t chunk, absl::Cord total) {
  StoredKey* key = exchange->plan.key.get();
  if (key == nullptr) return Deliver(exchange, chunk, std::move(total));
  if (const std::optional<Optimizer>& optimizer = exchange->outcome.optimizer) {
    if (const absl::Status set = key->SetOptimizer(*optimizer); !set.ok()) {
      return context_.Fail(WithContext("set_optimizer of " + Quote(exchange->plan.id.name), set));
    }
  }
  const bool waits = key->rule().group && exchange->outcome.operation == peer::OPERATION_PUSH;
  waits ? Stage(exchange, chunk, std::move(total)) : Apply(exchange, chunk, std::move(total));
}

void Exchanges::Stage(const Ptr& exchange, size_t chunk, absl::Cord total) {
  const auto resume = [this, exchange](const Groups::Verdict& verdict) {
    exchange->outcome.verdict = verdict;
    for (auto& [chunk, staged] : std::exchange(exchange->staged, {})) {
      Apply(exchange, chunk, verdict.skipped ? absl::Cord() : std::move(staged.total));
    }
  };
  context_.Produce(
      total.size(),
      [dtype = exchange->plan.key->spec().dtype, total] { return SumOfSquares(dtype, total); },
      [this, exchange, chunk, total, resume](double squares) {
        exchange->staged[chunk] = {total, squares};
        if (exchange->staged.size() < exchange->layout.count()) return;
        double all_squares = 0;
        for (const auto& [chunk, staged] : exchange->staged) all_squares += staged.squares;
        groups_.Stage(exchange->plan.id.name, *exchange->plan.key, all_squares, resume);
      });
}

void Exchanges::Apply(const Ptr& exchange, size_t chunk, absl::Cord total) {
  if (total.empty()) return Deliver(exchange, chunk, exchange->KeyChunk(chunk));
  if (!exchange->update) {
    const std::optional<Groups::Verdict>& verdict = exchange->outcome.verdict;
    exchange->update.emplace(exchange->plan.key->BeginUpdate(verdict ? verdict->clip : 1));
  }
  context_.Compute(
      exchange->layout.size(chunk),
      [&update = *exchange->update, offset = exchange->layout.offset(chunk),
       total = std::move(total)] { update.Apply(offset, total); },
      [this, exchange, chunk] { Deliver(exchange, chunk, exchange->KeyChunk(chunk)); });
}

void Exchanges::Deliver(const Ptr& exchange, size_t chunk, absl::Cord value) {
  LocalPass pass = exchange->NewPass(chunk);
  exchange->AddDestinations(pass);
  if (pass.bytes == 0 || exchange->filled[chunk] ||
      (pass.outputs.empty() && pass.result == nullptr)) {
    return FinishChunk(exchange);
  }
  pass.source = std::move(value);
  context_.Pass(std::move(pass), [this, exchange] { FinishChunk(exchange); });
}

void Exchanges::FinishChunk(const Ptr& exchange) {
  if (--exchange->unfinished > 0) return;
  open_.erase(exchange->plan.id);
  std::move(exchange->done)(exchange->outcome);
}

}  // namespace gradkv
