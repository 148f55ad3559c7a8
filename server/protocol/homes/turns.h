#ifndef GRADKV_SERVER_PROTOCOL_HOMES_TURNS_H_
#define GRADKV_SERVER_PROTOCOL_HOMES_TURNS_H_

#include <deque>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "server/protocol/context.h"
#include "server/store/stored_key.h"

namespace gradkv {

// Lets one piece of work at a time use what a home has of a key, in order of arrival.
class Turns {
 public:
  // `begin` runs when it is this work's turn, perhaps before this returns. The work must End.
  void Take(const StoredKey& key, Context::Then begin) {
    lines_[&key].waiting.push_back(std::move(begin));
    Advance(key);
  }

  void End(const StoredKey& key) {
    lines_[&key].busy = false;
    Advance(key);
  }

 private:
  struct Line {
    std::deque<Context::Then> waiting;
    bool busy = false;
    bool advancing = false;  // Work that ends at once must not recurse into the next.
  };

  void Advance(const StoredKey& key) {
    if (std::exchange(lines_[&key].advancing, true)) return;
    for (Line* line = &lines_[&key]; !line->busy && !line->waiting.empty(); line = &lines_[&key]) {
      Context::Then begin = std::move(line->waiting.front());
      line->waiting.pop_front();
      line->busy = true;
      std::move(begin)();
    }
    lines_[&key].advancing = false;
    if (!lines_[&key].busy) lines_.erase(&key);
  }

  absl::flat_hash_map<const StoredKey*, Line> lines_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_HOMES_TURNS_H_
