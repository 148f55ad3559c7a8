#include "tests/bench/players/player.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <utility>

#include "absl/log/check.h"

namespace gradkv::bench {
namespace {

std::vector<float> ReadNumbers(const std::string& path) {
  std::vector<float> numbers(std::filesystem::file_size(path) / sizeof(float));
  std::ifstream file(path, std::ios::binary);
  CHECK(file.read(reinterpret_cast<char*>(numbers.data()), numbers.size() * sizeof(float)));
  return numbers;
}

int FromEnvironment(const char* name) {
  const char* text = std::getenv(name);
  CHECK(text != nullptr) << name << " is not set";
  return std::stoi(text);
}

int ConnectToDriver(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const int driver = socket(AF_UNIX, SOCK_SEQPACKET, 0);
  PCHECK(connect(driver, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0) << path;
  return driver;
}

}  // namespace

void Pool::Fill(std::span<float> values, uint64_t seed) const {
  for (size_t first = seed % numbers_.size(); !values.empty(); first = 0) {
    const size_t count = std::min(values.size(), numbers_.size() - first);
    std::copy_n(&numbers_[first], count, values.data());
    values = values.subspan(count);
  }
}

bool Pool::Matches(std::span<const float> values, uint64_t seed) const {
  for (size_t first = seed % numbers_.size(); !values.empty(); first = 0) {
    const size_t count = std::min(values.size(), numbers_.size() - first);
    if (std::memcmp(&numbers_[first], values.data(), count * sizeof(float)) != 0) return false;
    values = values.subspan(count);
  }
  return true;
}

Seat::Seat(std::string its_folder)
    : folder(std::move(its_folder)),
      rank(FromEnvironment("RANK")),
      world_size(FromEnvironment("WORLD_SIZE")) {
  std::ifstream file(folder + "/shapes");
  for (std::string line; std::getline(file, line);) {
    std::istringstream sizes(line);
    shapes.emplace_back(std::istream_iterator<int64_t>(sizes), std::istream_iterator<int64_t>());
    elements += TensorSpec{DType::kFloat32, shapes.back()}.elements();
  }
  CHECK_GT(elements, 0U);
}

Pool Seat::PoolOf(int some_rank) const {
  return Pool(ReadNumbers(folder + "/pool-" + std::to_string(some_rank)));
}

Pool Seat::PoolOfSum() const { return Pool(ReadNumbers(folder + "/pool-sum")); }

void Play(const Seat& seat, Player& player) {
  const int driver = ConnectToDriver(seat.folder + "/socket");
  const auto answer = [driver](int64_t number) {
    const std::string text = std::to_string(number);
    PCHECK(send(driver, text.data(), text.size(), 0) > 0);
  };
  answer(seat.rank);
  std::array<char, 64> message;
  for (ssize_t size; (size = recv(driver, message.data(), message.size(), 0)) > 0;) {
    std::string verb;
    uint64_t seed = 0;
    std::istringstream(std::string(message.data(), size)) >> verb >> seed;
    if (verb == "prepare") {
      player.Prepare(seed);
      answer(0);
    } else if (verb == "run") {
      player.Run();
      answer(std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count());
    } else {
      answer(player.Check(seed));
    }
  }
  close(driver);
}

}  // namespace gradkv::bench
