#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "client/client.h"
#include "tests/bench/players/player.h"

namespace gradkv::bench {
namespace {

class GradkvPlayer : public Player {
 public:
  GradkvPlayer(const Seat& seat, Calls calls)
      : calls_(calls), own_(seat.PoolOf(seat.rank)), sum_(seat.PoolOfSum()) {
    auto client = Client::Connect();
    CHECK_OK(client);
    kv_ = *std::move(client);
    Allocate(seat.elements);
    float* next = values_.data();
    for (const Shape& shape : seat.shapes) {
      keys_.emplace_back(calls.at_once ? keys_.size() : 0);
      outs_.emplace_back(next, shape);
      ins_.emplace_back(next, shape);
      next += outs_.back().spec.elements();
    }
    if (calls.keys) CHECK_OK(calls.at_once ? kv_->Init(keys_, ins_) : kv_->Init(keys_[0], ins_[0]));
  }

  ~GradkvPlayer() override { CHECK_OK(kv_->Close()); }

  void Prepare(uint64_t seed) override { own_.Fill(values_, seed); }

  void Run() override {
    if (!calls_.at_once) {
      for (size_t i = 0; i < keys_.size(); ++i) CHECK_OK(Begin(i).Wait());
    } else if (calls_.keys) {
      CHECK_OK(kv_->PushPull(keys_, ins_, outs_).Wait());
    } else {
      std::vector<Future<>> futures;
      futures.reserve(keys_.size());
      for (size_t i = 0; i < keys_.size(); ++i) futures.push_back(Begin(i));
      for (const Future<>& future : futures) CHECK_OK(future.Wait());
    }
  }

  bool Check(uint64_t seed) override { return sum_.Matches(values_, seed); }

 private:
  void Allocate(size_t elements) {
    if (calls_.shared) {
      const auto tensor = kv_->Empty({static_cast<int64_t>(elements)});
      CHECK_OK(tensor);
      shared_ = *tensor;
      values_ = shared_.values<float>();
    } else {
      ordinary_.resize(elements);
      values_ = ordinary_;
    }
  }

  Future<> Begin(size_t i) {
    return calls_.keys ? kv_->PushPull(keys_[i], ins_[i], outs_[i])
                       : kv_->AllReduce(keys_[i].name, outs_[i]);
  }

  const Calls calls_;
  const Pool own_;
  const Pool sum_;
  std::unique_ptr<Client> kv_;
  Tensor shared_;
  std::vector<float> ordinary_;
  std::span<float> values_;  // One of those two.
  std::vector<Key> keys_;
  std::vector<ConstTensorView> ins_;
  std::vector<TensorView> outs_;
};

}  // namespace

std::unique_ptr<Player> NewGradkvPlayer(const Seat& seat, Calls calls) {
  return std::make_unique<GradkvPlayer>(seat, calls);
}

}  // namespace gradkv::bench
