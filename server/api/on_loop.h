#ifndef GRADKV_SERVER_API_ON_LOOP_H_
#define GRADKV_SERVER_API_ON_LOOP_H_

#include <utility>

#include "absl/functional/any_invocable.h"
#include "server/io/event_loop.h"

namespace gradkv {

// A callback for any thread, which runs `then`, and destroys it, on the loop.
template <typename Result>
absl::AnyInvocable<void(Result) &&> OnLoop(EventLoop& loop,
                                           absl::AnyInvocable<void(Result) &&> then) {
  return [&loop, hold = loop.Hold(), then = std::move(then)](Result result) mutable {
    loop.Run([then = std::move(then), result = std::move(result)]() mutable {
      std::move(then)(std::move(result));
    });
  };
}

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_ON_LOOP_H_
