"""What a job of n equal hosts costs. docs/scaling.md explains the formulas."""

import math

MOST_WITHOUT_HUB = 4
CHUNK = 256 << 10
FINEST_CUT = 32 << 10
PAYLOAD = 1448 / 1514  # Of an Ethernet frame with TCP.


def watched_links(n):
    return n * (n - 1) if n <= MOST_WITHOUT_HUB else 2 * (n - 1)


def connections_at_start(n):
    """Each daemon has one to the coordinator."""
    return n + watched_links(n) * (2 if n <= MOST_WITHOUT_HUB else 1)


def connections_at_most(n):
    return n + watched_links(n) + n * (n - 1)


def chunks(n, size, compressed=False):
    wanted = 4 * n if compressed else min(4 * n, max(n, 16))
    count = max(math.ceil(size / CHUNK), min(size // FINEST_CUT, wanted))
    return count if count <= n else math.ceil(count / n) * n


def round_messages(n, size, compressed=False):
    return 2 * (n - 1) * chunks(n, size, compressed)


def swaps(n):
    """For each daemon to write to a record once. It loses until its pauses have grown to n."""
    return n * math.log2(n)


def step_messages(n, size):
    """Opening, and Pushed and Ready between all; or those two each way with the hub, and Cutoff."""
    control = 1 + 2 * n if n <= MOST_WITHOUT_HUB else 6
    return (n - 1) * control + round_messages(n, size)


def link_seconds(n, size, bits_per_second):
    """For the busiest link."""
    share = 1 / min(n, chunks(n, size))
    return 8 * size * (1 + (n - 2) * share) / (PAYLOAD * bits_per_second)


def fit(formula, measured):
    """The factor by which the formula comes closest, by ratio, to the figures for each n."""
    logarithms = [math.log(figure / formula(n)) for n, figure in measured.items()]
    return math.exp(sum(logarithms) / len(logarithms))
