#include "server/protocol/dealer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/batches/order.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// The hosts straddle at most one end of an epoch, unless epochs are so short that it is no matter.
constexpr size_t kOrdersKept = 2;

std::string Describe(const peer::BatchWanted& wanted) {
  const v1::BatchPlan& plan = wanted.plan();
  return absl::StrCat(Rank{wanted.rank()}, " gave size=", plan.size(),
                      ", global_batch=", plan.global_batch(), ", seed=", plan.seed(),
                      ", shuffle=", plan.sequential() ? "false" : "true");
}

}  // namespace

void Dealer::OnBatchWanted(HostId from, peer::Message message) {
  if (const absl::Status valid = CheckPlan(message); !valid.ok()) {
    return Deal(from, message, {}, valid);
  }
  if (message.batch_wanted().plan().sequential()) return Deal(from, message, {});
  const absl::StatusOr<std::shared_ptr<Order>> order = OrderFor(message);
  if (!order.ok()) return Deal(from, message, {}, order.status());
  if ((*order)->ready) return Deal(from, message, (*order)->indices);
  (*order)->waiting.emplace_back(from, std::move(message));
}

absl::Status Dealer::CheckPlan(const peer::Message& wanted) {
  const peer::BatchWanted& own = wanted.batch_wanted();
  GRADKV_RETURN_IF_ERROR(ValidatePlan(own.plan(), own.step()));
  const peer::BatchWanted& first =
      first_plans_.try_emplace(RoundId::Of(wanted.header()), own).first->second;
  if (first.plan().SerializeAsString() == own.plan().SerializeAsString()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(Describe(own), ", but ", Describe(first)));
}

absl::StatusOr<std::shared_ptr<Dealer::Order>> Dealer::OrderFor(const peer::Message& wanted) {
  const v1::BatchPlan& plan = wanted.batch_wanted().plan();
  const uint64_t seed = plan.seed() + EpochOf(plan, wanted.batch_wanted().step());
  std::deque<std::shared_ptr<Order>>& orders = orders_[wanted.header().name()];
  for (const std::shared_ptr<Order>& order : orders) {
    if (order->size == plan.size() && order->seed == seed) return order;
  }
  if (orders.size() == kOrdersKept) orders.pop_front();

  const size_t bytes = plan.size() * sizeof(uint32_t);
  GRADKV_ASSIGN_OR_RETURN(Reservation reservation, context_.budget().Reserve(bytes));
  auto order = std::make_shared<Order>(Order{plan.size(), seed, std::move(reservation)});
  orders.push_back(order);
  context_.Compute(
      bytes,
      [indices = &order->indices, size = plan.size(), seed] { *indices = Shuffle(size, seed); },
      [this, order] {
        order->ready = true;
        for (const auto& [to, message] : std::exchange(order->waiting, {})) {
          Deal(to, message, order->indices);
        }
      });
  return order;
}

void Dealer::Deal(HostId to, const peer::Message& wanted, std::span<const uint32_t> order,
                  const absl::Status& refusal) {
  peer::Message message = context_.NewMessage(RoundId::Of(wanted.header()));
  peer::GlobalBatch& body = *message.mutable_global_batch();
  *body.mutable_plan() = wanted.batch_wanted().plan();
  body.set_step(wanted.batch_wanted().step());
  if (refusal.ok()) {
    *body.mutable_batch() =
        CutGlobalBatch(body.plan(), body.step(), order, context_.view().world_size());
  } else {
    *body.mutable_refusal() = ToProto(refusal);
  }
  context_.Send(to, std::move(message));
}

}  // namespace gradkv
