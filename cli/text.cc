#include "cli/text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/json_string.h"

namespace gradkv::cli {
namespace {

constexpr std::array<std::string_view, 5> kByteUnits = {"B", "KiB", "MiB", "GiB", "TiB"};

struct Quantity {
  double number = 0;
  std::string_view unit;
};

// Nothing unless the text starts with a number that is not negative.
std::optional<Quantity> SplitUnit(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  Quantity quantity{.unit = absl::StripLeadingAsciiWhitespace(text.substr(digits))};
  if (!absl::SimpleAtod(text.substr(0, digits), &quantity.number)) return std::nullopt;
  if (!std::isfinite(quantity.number)) return std::nullopt;
  return quantity;
}

absl::Status IsNot(std::string_view text, const auto&... expected) {
  return absl::InvalidArgumentError(absl::StrCat("\"", text, "\" is not ", expected...));
}

// A capital B on its own often means bytes.
bool MeansBitsPerSecond(std::string_view unit) {
  return absl::EqualsIgnoreCase(unit, "bit") || absl::EqualsIgnoreCase(unit, "bit/s") ||
         unit == "bps" || unit == "b/s";
}

}  // namespace

absl::StatusOr<int> ParseInteger(std::string_view text, int least, int most) {
  int number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= least && number <= most) return number;
  return IsNot(text, "a whole number from ", least, " to ", most);
}

absl::StatusOr<size_t> ParseBytes(std::string_view text) {
  if (const std::optional<Quantity> size = SplitUnit(text)) {
    double bytes = size->number;
    for (const std::string_view unit : kByteUnits) {
      if (size->unit.empty() || absl::EqualsIgnoreCase(size->unit, unit)) {
        if (bytes >= 0x1p62) return IsNot(text, "a size that a machine can have");
        if (unit == "B" && bytes != std::floor(bytes)) break;
        return static_cast<size_t>(bytes);
      }
      bytes *= 1024;
    }
  }
  return IsNot(text, "a size: give bytes, or a number with KiB, MiB, GiB or TiB");
}

absl::StatusOr<double> ParseBitsPerSecond(std::string_view text) {
  const std::optional<Quantity> speed = SplitUnit(text);
  if (speed && speed->number > 0 && !speed->unit.empty()) {
    const size_t prefix = std::string_view("kmgt").find(absl::ascii_tolower(speed->unit[0]));
    if (prefix != std::string_view::npos && MeansBitsPerSecond(speed->unit.substr(1))) {
      return speed->number * std::pow(1000, prefix + 1);
    }
  }
  return IsNot(text, "a speed in bits per second, such as 400mbit, 2.5gbit or 10Gbps");
}

absl::StatusOr<absl::Duration> ParseSeconds(std::string_view text) {
  double seconds = 0;
  if (absl::SimpleAtod(text, &seconds) && std::isfinite(seconds) && seconds > 0) {
    return absl::Seconds(seconds);
  }
  return IsNot(text, "a positive number of seconds, such as 30 or 0.5");
}

std::string FormatBytes(size_t bytes) {
  auto number = static_cast<double>(bytes);
  size_t unit = 0;
  for (; number >= 1024 && unit + 1 < kByteUnits.size(); ++unit) number /= 1024;
  return absl::StrFormat("%.4g %s", number, kByteUnits[unit]);
}

std::string FormatBitsPerSecond(double bits_per_second) {
  return bits_per_second >= 1e9 ? absl::StrCat(bits_per_second / 1e9, " Gbit/s")
                                : absl::StrCat(bits_per_second / 1e6, " Mbit/s");
}

std::string FormatRoughSpeed(double bits_per_second) {
  return bits_per_second >= 999.5e6
             ? absl::StrFormat("%.3g Gbit/s", bits_per_second / 1e9)
             : absl::StrFormat("%.3g Mbit/s", std::round(bits_per_second / 1e3) / 1e3);
}

std::string AsJsonString(std::string_view text) { return JsonString(Printable(text)); }

}  // namespace gradkv::cli
