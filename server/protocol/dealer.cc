#include "server/protocol/dealer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/convert.h"
#include "server/batches/dealing.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// The arguments, as the clients name them. Equal plans have equal lists.
std::vector<std::string> Arguments(const v1::BatchPlan& plan) {
  const auto range = [](std::string* out, const v1::BatchPosition::Range& range) {
    absl::StrAppend(out, range.begin(), "..", range.end());
  };
  const v1::BatchPosition& start = plan.start();
  return {
      absl::StrCat("size=", plan.size()),
      absl::StrCat("global_batch=", plan.global_batch()),
      absl::StrCat("seed=", plan.seed()),
      absl::StrCat("shuffle=", plan.sequential() ? "false" : "true"),
      plan.has_order_from() ? absl::StrCat("an order from ", Rank{plan.order_from()}) : "no order",
      v1::BatchPlan::Tail_Name(plan.tail()),
      v1::BatchPlan::Deal_Name(plan.deal()),
      absl::StrCat("batch_sizes=[", absl::StrJoin(plan.batch_sizes(), ", "), "]"),
      absl::StrCat("balance=", plan.balance() ? "true" : "false"),
      absl::StrCat("max_batch_sizes=[", absl::StrJoin(plan.max_batch_sizes(), ", "), "]"),
      absl::StrCat("a position in epoch ", start.epoch(), " with ",
                   start.left().empty() ? "all" : absl::StrJoin(start.left(), ", ", range),
                   " left"),
      plan.has_end_epoch() ? absl::StrCat("epochs=", plan.end_epoch()) : "no last epoch"};
}

}  // namespace

HostId DealerOf(const View& view, const Plan& plan) {
  return view.HostOf(Rank{plan.proto.order_from()});
}

void Dealer::Supply(const CallPtr& call) {
  if (call->tensor.dtype != DType::kInt64 || call->tensor.shape.size() != 1) {
    return context_.calls().Refuse(
        *call, absl::InvalidArgumentError(
                   absl::StrCat("an order is a list of int64, not ", call->tensor.ToString())));
  }
  absl::StatusOr<Reservation> reservation = context_.budget().Reserve(call->input.size());
  if (!reservation.ok()) return context_.calls().Refuse(*call, reservation.status());
  const auto order = std::make_shared<SuppliedOrders::Order>();
  order->reservation = *std::move(reservation);
  const auto valid = std::make_shared<bool>();
  context_.Compute(
      call->input.size(),
      [order, valid, input = call->input] {
        order->indices.resize(input.size() / sizeof(int64_t));
        std::copy_n(input.data(), input.size(),
                    reinterpret_cast<std::byte*>(order->indices.data()));
        *valid = std::ranges::all_of(order->indices, [](int64_t index) { return index >= 0; });
      },
      [this, call, order, valid] {
        if (!*valid) {
          return context_.calls().Refuse(
              *call, absl::InvalidArgumentError("the order has a negative index"));
        }
        Table& table = tables_[call->name];
        table.supplied.Add(call->order.pass(), call->order.epoch(), order);
        context_.calls().Answer(*call);
        DealWhatIsReady(table);
      });
}

std::optional<int64_t> Dealer::AwaitedOrder(const RoundId& pass, const Plan& plan, int64_t step) {
  return tables_[pass.name].supplied.FirstAwaited(pass.generation, EpochsOf(plan, step));
}

void Dealer::OnBatchWanted(HostId from, const peer::Message& message) {
  const peer::BatchWanted& wanted = message.batch_wanted();
  absl::StatusOr<Plan> plan = Plan::Parse(wanted.plan(), context_.view().world_size());
  if (!plan.ok() || wanted.step() < 0 || wanted.step() > kMaxStep ||
      StepsLeft(*plan, wanted.step()) == 0) {
    return context_.FailOnMalformed(from, "request for a batch");
  }
  Want want{from, RoundId::Of(message.header()), *std::move(plan), wanted.step()};
  Table& table = tables_[want.pass.name];
  if (const absl::Status accepted = Accept(table, want.pass, wanted, want.plan); !accepted.ok()) {
    return Answer(want, accepted);
  }
  table.wants.push_back(std::move(want));
  DealWhatIsReady(table);
}

absl::Status Dealer::Accept(Table& table, const RoundId& pass, const peer::BatchWanted& wanted,
                            const Plan& plan) {
  if (const auto first = first_plans_.find(pass); first != first_plans_.end()) {
    const std::vector<std::string> own = Arguments(wanted.plan());
    const std::vector<std::string> other = Arguments(first->second.plan());
    const auto [mine, theirs] = std::ranges::mismatch(own, other);
    if (mine == own.end()) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(Rank{wanted.rank()}, " gave ", *mine, ", but ",
                                                   Rank{first->second.rank()}, " gave ", *theirs));
  }
  if (plan.shuffled()) {
    GRADKV_RETURN_IF_ERROR(context_.budget().Grow(
        table.reservation, RecentOrders::kKept * Order::Footprint(plan.proto.size())));
  }
  const size_t plans_bytes = plans_bytes_ + wanted.SpaceUsedLong();
  GRADKV_RETURN_IF_ERROR(context_.budget().Grow(plans_reservation_, plans_bytes));
  plans_bytes_ = plans_bytes;
  first_plans_[pass] = wanted;
  return absl::OkStatus();
}

void Dealer::OnPaceReport(HostId from, const peer::Message& message) {
  const peer::PaceReport& report = message.pace_report();
  if (!context_.view().Contains(Rank{report.rank()})) return context_.FailOnMalformed(from, "pace");
  tables_[message.header().name()].balancer.Report(report.rank(), report.pace());
}

void Dealer::OnDeparture() {
  for (auto& [name, table] : tables_) DealWhatIsReady(table);
}

absl::StatusOr<bool> Dealer::Prepare(Table& table, Want& want) {
  const v1::BatchPlan& plan = want.plan.proto;
  if (plan.has_order_from()) {
    if (const std::optional<int64_t> epoch = AwaitedOrder(want.pass, want.plan, want.step)) {
      const Rank root{plan.order_from()};
      if (!context_.departures().left(root) && !context_.departures().closed(root)) return false;
      return absl::FailedPreconditionError(absl::StrCat(
          context_.view().Describe(root), " has gone without giving the order of epoch ", *epoch));
    }
    GRADKV_ASSIGN_OR_RETURN(
        want.orders,
        table.supplied.Find(want.pass.generation, EpochsOf(want.plan, want.step), plan.size()));
  }
  std::optional<std::vector<int64_t>> sizes =
      plan.balance() ? table.balancer.SizesFor(want.plan, want.pass.generation, want.step)
                     : want.plan.sizes;
  if (!sizes) {
    return absl::FailedPreconditionError(absl::StrCat("this rank is over ", Balancer::kStepsKept,
                                                      " steps behind another, too far to balance"));
  }
  want.sizes = *std::move(sizes);
  return true;
}

void Dealer::DealWhatIsReady(Table& table) {
  if (table.dealing) return;
  const auto ready = std::make_shared<std::vector<Want>>();
  size_t bytes = 0;
  for (Want& want : std::exchange(table.wants, {})) {
    const absl::StatusOr<bool> prepared = Prepare(table, want);
    if (!prepared.ok()) {
      Answer(want, prepared.status());
    } else if (*prepared) {
      bytes +=
          (want.plan.global_batch * sizeof(int64_t)) + Order::Footprint(want.plan.proto.size());
      ready->push_back(std::move(want));
    } else {
      table.wants.push_back(std::move(want));
    }
  }
  if (ready->empty()) return;
  table.dealing = true;
  context_.Compute(
      bytes,
      [ready, shuffles = table.shuffles] {
        for (Want& want : *ready) {
          const v1::BatchPlan& plan = want.plan.proto;
          want.result = DealStep(want.plan, want.step, want.sizes, [&](int64_t epoch, int64_t at) {
            if (plan.has_order_from()) return want.orders.at(epoch)->indices[at];
            return plan.sequential() ? at : shuffles->Get(plan.size(), plan.seed() + epoch)[at];
          });
        }
      },
      [this, ready, &table] {
        for (Want& want : *ready) Answer(want);
        table.dealing = false;
        DealWhatIsReady(table);
      });
}

void Dealer::Answer(Want& want, const absl::Status& refusal) {
  peer::Message message = context_.NewMessage(want.pass);
  peer::GlobalBatch& body = *message.mutable_global_batch() = std::move(want.result);
  *body.mutable_plan() = want.plan.proto;
  body.set_step(want.step);
  if (!refusal.ok()) *body.mutable_refusal() = ToProto(refusal);
  context_.Send(want.from, std::move(message));
}

}  // namespace gradkv
