"""The least time in which shaped links can carry an all-reduce."""

# A full Ethernet frame, as the shaper counts it, over its TCP payload.
HEADERS = 1514 / 1448


def wire_seconds(size, mbit):
    return size * 8 * HEADERS / (mbit * 1e6)


def link_bound(hosts, size):
    """In seconds.

    With n worker hosts, one that owns a share s of the tensor sends and receives 1 + (n - 2)s
    tensors, and a helper n·s. The shares that fit in the time must add up to 1.
    """
    n = sum(host.workers > 0 for host in hosts)
    slowest = max(wire_seconds(size, host.mbit) for host in hosts if host.workers)
    if n == 2:
        return slowest
    # In a time T the shares add up to T·rate - n / (n - 2).
    rate = sum(1 / wire_seconds(size, host.mbit) / (n - 2 if host.workers else n) for host in hosts)
    return max(slowest, (1 + n / (n - 2)) / rate)


def bytes_in_bound(hosts, size):
    """What the slowest link carries in that time."""
    return round(link_bound(hosts, size) / wire_seconds(1, min(host.mbit for host in hosts)))
