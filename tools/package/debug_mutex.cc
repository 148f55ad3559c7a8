// Without NDEBUG, Abseil's header calls this function, which a release build of Abseil has only
// inline, and empty. With it here, a debug build of a user's program links.

#include "absl/synchronization/mutex.h"

void absl::Mutex::Dtor() {}
