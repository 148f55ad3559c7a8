#include "server/protocol/errands.h"

#include <memory>
#include <string_view>
#include <utility>

#include "proto/convert.h"
#include "tensor/status_macros.h"

namespace gradkv {

Letter Letter::Of(const Fields& fields) {
  Letter letter;
  for (const auto& [name, field] : fields) {
    peer::Parcel::Field& described = *letter.parcel.add_fields();
    described.set_name(name);
    *described.mutable_tensor() = ToProto(field.spec);
    letter.data.Append(field.data);
  }
  return letter;
}

absl::StatusOr<Letter> Letter::Unless(const absl::Status& error) {
  if (error.ok()) return Letter();
  return error;
}

absl::StatusOr<Fields> Letter::ToFields() const {
  Fields fields;
  size_t offset = 0;
  for (const peer::Parcel::Field& described : parcel.fields()) {
    GRADKV_ASSIGN_OR_RETURN(const TensorSpec spec, FromProto(described.tensor()));
    fields[described.name()] = {spec, data.Subcord(offset, spec.bytes())};
    offset += spec.bytes();
  }
  if (offset != data.size()) return absl::InternalError("a daemon's tensors have the wrong size");
  return fields;
}

Buffer Letter::Flat() const {
  const auto owner = std::make_shared<absl::Cord>(data);
  const std::string_view bytes = owner->Flatten();
  return {{owner, reinterpret_cast<std::byte*>(const_cast<char*>(bytes.data()))}, bytes.size()};
}

void Errands::Ask(HostId to, const RoundId& id, Letter letter, int priority, Done done) {
  asked_[++last_serial_] = std::move(done);
  letter.parcel.set_serial(last_serial_);
  Send(to, id, letter, priority);
}

void Errands::AskAll(std::span<const HostId> to, const RoundId& id, std::vector<Letter> letters,
                     int priority, AllDone done) {
  struct Progress {
    std::vector<Letter> results;
    size_t missing;
    AllDone done;
    absl::Status status;
  };
  const auto all =
      std::make_shared<Progress>(std::vector<Letter>(to.size()), to.size(), std::move(done));
  for (size_t i = 0; i < to.size(); ++i) {
    Ask(to[i], id, std::move(letters[i]), priority, [all, i](absl::StatusOr<Letter> result) {
      all->status.Update(result.status());
      if (result.ok()) all->results[i] = *std::move(result);
      if (--all->missing > 0) return;
      all->status.ok() ? std::move(all->done)(std::move(all->results))
                       : std::move(all->done)(all->status);
    });
  }
}

void Errands::Reply(const Request& request, absl::StatusOr<Letter> result) {
  const absl::Status status = result.status();
  Letter letter = std::move(result).value_or(Letter());
  *letter.parcel.mutable_result()->mutable_error() = ToProto(status);
  letter.parcel.set_serial(request.letter.parcel.serial());
  Send(request.from, request.id, letter, request.priority);
}

void Errands::Send(HostId to, const RoundId& id, const Letter& letter, int priority) {
  const size_t size = letter.data.size();
  const size_t step = to == context_.self() ? size : context_.view().proto().chunk_bytes();
  size_t offset = 0;
  do {
    peer::Message message = context_.NewMessage(id);
    message.set_priority(priority);
    message.set_data(letter.data.Subcord(offset, step));
    peer::Parcel& parcel = *message.mutable_parcel();
    if (offset == 0) parcel = letter.parcel;
    if (letter.parcel.has_result()) parcel.mutable_result();
    parcel.set_serial(letter.parcel.serial());
    parcel.set_offset(offset);
    parcel.set_size(size);
    context_.Send(to, std::move(message));
    offset += step;
  } while (offset < size);
}

void Errands::OnParcel(HostId from, peer::Message message) {
  const absl::Cord data = message.data();
  message.clear_data();
  const size_t size = message.parcel().size();
  const size_t offset = message.parcel().offset();
  if (data.size() == size) return Deliver(from, std::move(message), data);

  const Source source(from, message.parcel().has_result(), message.parcel().serial());
  const auto [entry, is_new] = incoming_.try_emplace(source);
  Incoming& incoming = entry->second;
  if (is_new) incoming = {context_.budget().Allocate(size), size};
  if (offset == 0) incoming.first = std::move(message);
  // Without room for the data, its parts are still awaited, so that the sender hears of it last.
  if (!incoming.whole.ok()) return CountPart(source, data.size());
  const Buffer whole = *incoming.whole;
  if (offset > whole.size() || data.size() > whole.size() - offset) {
    return context_.FailOnMalformed(from, "parcel");
  }
  context_.Compute(
      data.size(), [data, whole, offset] { CopyCord(data, whole.data() + offset); },
      [this, source, bytes = data.size()] { CountPart(source, bytes); });
}

void Errands::CountPart(const Source& source, size_t bytes) {
  const auto entry = incoming_.find(source);
  if (entry == incoming_.end()) return context_.FailOnMalformed(std::get<HostId>(source), "parcel");
  entry->second.missing -= bytes;
  if (entry->second.missing > 0) return;
  Incoming incoming = std::move(incoming_.extract(entry).mapped());
  Deliver(std::get<HostId>(source), std::move(incoming.first),
          incoming.whole.ok() ? absl::StatusOr<absl::Cord>(incoming.whole->Lend())
                              : incoming.whole.status());
}

void Errands::Deliver(HostId from, peer::Message first, const absl::StatusOr<absl::Cord>& data) {
  Letter letter{std::move(*first.mutable_parcel()), data.value_or(absl::Cord())};
  if (!letter.parcel.has_result()) {
    Request request{from, RoundId::Of(first.header()), first.priority(), std::move(letter)};
    return data.ok() ? serve_(std::move(request)) : Reply(request, data.status());
  }
  const auto asked = asked_.extract(letter.parcel.serial());
  if (asked.empty()) return context_.FailOnMalformed(from, "result");
  absl::Status status = FromProto(letter.parcel.result().error());
  status.Update(data.status());
  status.ok() ? std::move(asked.mapped())(std::move(letter)) : std::move(asked.mapped())(status);
}

}  // namespace gradkv
