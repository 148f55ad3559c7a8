#ifndef GRADKV_SERVER_PROTOCOL_ERRANDS_H_
#define GRADKV_SERVER_PROTOCOL_ERRANDS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "server/protocol/context.h"
#include "server/store/fields.h"

namespace gradkv {

// An errand or its result, with data of any size.
struct Letter {
  static Letter Of(const Fields& fields);
  static absl::StatusOr<Letter> Unless(const absl::Status& error);  // An empty one.
  absl::StatusOr<Fields> ToFields() const;

  peer::Errand& errand() { return *parcel.mutable_errand(); }
  const peer::Errand& errand() const { return parcel.errand(); }

  // `data` in one piece, which a received letter's already is. Only for reading.
  Buffer Flat() const;

  peer::Parcel parcel;
  absl::Cord data;
};

// Requests from one daemon to another, or to itself, each with one answer.
class Errands {
 public:
  struct Request {
    HostId from;
    RoundId id;
    int priority;
    Letter letter;
  };
  using Done = absl::AnyInvocable<void(absl::StatusOr<Letter>) &&>;
  using AllDone = absl::AnyInvocable<void(absl::StatusOr<std::vector<Letter>>) &&>;

  // `serve` must see to it that each request gets one Reply.
  Errands(Context& context, std::function<void(Request)> serve)
      : context_(context), serve_(std::move(serve)) {}

  // `done` runs in a later event, and not at all if the job fails.
  void Ask(HostId to, const RoundId& id, Letter letter, int priority, Done done);

  // One letter to each host. `done` runs when all have answered, with the first error if any.
  void AskAll(std::span<const HostId> to, const RoundId& id, std::vector<Letter> letters,
              int priority, AllDone done);

  void Reply(const Request& request, absl::StatusOr<Letter> result);

  void OnParcel(HostId from, peer::Message message);

  void DropAll() { asked_.clear(); }  // After the job has failed.

 private:
  struct Incoming {
    absl::StatusOr<Buffer> whole;
    size_t missing;
    peer::Message first;
  };
  using Source = std::tuple<HostId, bool, uint64_t>;  // The bool is true for a result.

  void Send(HostId to, const RoundId& id, const Letter& letter, int priority);
  void CountPart(const Source& source, size_t bytes);
  void Deliver(HostId from, peer::Message first, const absl::StatusOr<absl::Cord>& data);

  Context& context_;
  const std::function<void(Request)> serve_;
  uint64_t last_serial_ = 0;
  absl::flat_hash_map<uint64_t, Done> asked_;
  absl::flat_hash_map<Source, Incoming> incoming_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ERRANDS_H_
