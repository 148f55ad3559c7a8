#include "server/exchange/traffic.h"

namespace gradkv {

void Traffic::Meter::Count(size_t bytes, absl::Time now) {
  const int64_t number = absl::ToUnixSeconds(now);
  Second& second = recent[static_cast<uint64_t>(number) % recent.size()];
  if (second.number != number) second = {number};
  second.bytes += bytes;
  total += bytes;
}

double Traffic::Meter::BitsPerSecond(absl::Time now) const {
  uint64_t bytes = 0;
  for (const Second& second : recent) {
    const int64_t age = absl::ToUnixSeconds(now) - second.number;
    if (age >= 1 && age <= kSeconds) bytes += second.bytes;
  }
  return 8.0 * static_cast<double>(bytes) / kSeconds;
}

void Traffic::OnSent(size_t bytes, absl::Time now) {
  sent_.Count(bytes, now);
  if (whole_ != nullptr) whole_->OnSent(bytes, now);
}

void Traffic::OnReceived(size_t bytes, absl::Time now) {
  received_.Count(bytes, now);
  if (whole_ != nullptr) whole_->OnReceived(bytes, now);
}

v1::Traffic Traffic::Describe(absl::Time now) const {
  v1::Traffic traffic;
  traffic.set_bytes_sent(sent_.total);
  traffic.set_bytes_received(received_.total);
  traffic.set_send_bits_per_second(sent_.BitsPerSecond(now));
  traffic.set_receive_bits_per_second(received_.BitsPerSecond(now));
  return traffic;
}

void Traffic::Describe(absl::Time now, v1::JobStatus& job) const {
  job.set_bytes_sent(sent_.total);
  job.set_bytes_received(received_.total);
  job.set_send_bits_per_second(sent_.BitsPerSecond(now));
  job.set_receive_bits_per_second(received_.BitsPerSecond(now));
}

}  // namespace gradkv
