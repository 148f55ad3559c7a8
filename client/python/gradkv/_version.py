"""As in proto/version.h."""

__version__ = "0.1.0"

# The versions of the protocol that this release speaks.
OLDEST_PROTOCOL = 0
PROTOCOL = 1
