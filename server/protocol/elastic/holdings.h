#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_HOLDINGS_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_HOLDINGS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "server/batches/order.h"
#include "server/protocol/residuals.h"
#include "server/store/stored_key.h"

namespace gradkv {

// What one daemon has of an elastic job, and takes from one view into the next.
struct Holdings {
  struct Shuffles {
    RecentOrders orders;
    Reservation reservation;
  };

  Store store;
  uint64_t committed = 0;                  // Steps, of which the last may still be being applied.
  std::optional<peer::Progress> progress;  // A newcomer has none.
  Residuals::Lines residuals;              // As of the last commit.
  bool has_stepped = false;                // A worker of this daemon has been in a commit.

  // The rest is for the leader's daemon.
  std::optional<Field> worker_state;         // Until the next commit.
  std::map<std::string, Shuffles> shuffles;  // By the name of the steps.
  std::string warning;                       // That the leader has yet to get.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_HOLDINGS_H_
