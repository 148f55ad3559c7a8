"""How gradkv.torch's tensors travel."""

from gradkv import Compression
from gradkv._rules import Codec, compression_of

# Buckets count up from 1, in the order of the backward pass.
AHEAD_OF_BUCKETS = 2**31 - 1
BEHIND_TRAINING = -1


def checked_compression(compression: Codec | Compression | None) -> Compression | None:
    """Refuses a wrong one now, and not in the first backward pass."""
    if (message := compression_of(compression)) is None:
        return None
    codec = compression.codec if isinstance(compression, Compression) else compression
    assert codec is not None
    return Compression(codec, threshold=message.threshold, ratio=message.ratio)
