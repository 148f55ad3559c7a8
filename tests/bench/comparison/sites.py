"""Where a row runs: daemons on loopback, or hosts behind shaped links."""

import contextlib
from typing import NamedTuple

from tests.bench.lab import Lab, loopback_daemons


class Site(NamedTuple):
    workers: list[int]
    daemons: list
    lab: Lab | None = None

    def on_host(self, host):
        return self.lab.on_host(host) if self.lab else []

    @property
    def interface(self):
        return "eth0" if self.lab else "lo"

    @property
    def addresses(self):
        """Of the lab's hosts."""
        return [f"10.77.0.{host + 1}" for host in range(len(self.workers))]


@contextlib.contextmanager
def open_site(hosts):
    """Hosts whose `mbit` is None are on loopback. Raises NoLab if links cannot be shaped."""
    workers = [host.workers for host in hosts]
    with contextlib.ExitStack() as stack:
        if hosts[0].mbit is None:
            yield Site(workers, stack.enter_context(loopback_daemons(len(hosts))))
        else:
            lab = Lab(stack, hosts)
            yield Site(workers, lab.daemons, lab)
