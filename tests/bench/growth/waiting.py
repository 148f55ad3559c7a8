"""The CPU time and wake-ups of daemons and workers that have nothing to do."""

import time

from tests.bench.comparison.contestants import gradkv
from tests.bench.comparison.rows import LANGUAGES, LOOPBACK_PAIR, MIB, tensor
from tests.bench.comparison.sites import open_site
from tests.bench.comparison.team import teams
from tests.bench.figures import verdict
from tests.bench.usage import cpu_seconds, sleeps

SETTLE = 0.5  # Seconds, for the work before to end.
WINDOW = 5  # Seconds: two of the daemons' heartbeats.
TARGET = 0.5  # Percent of one core. Heartbeats and gRPC's timers fit in it, and polling does not.


def watch(title, groups):
    """Reports the busiest process of each group."""
    time.sleep(SETTLE)
    before = {
        each: (cpu_seconds(each), sleeps(each)) for group in groups.values() for each in group
    }
    time.sleep(WINDOW)
    print(f"  {title}")
    for name, group in groups.items():
        percent = 100 * max(cpu_seconds(each) - before[each][0] for each in group) / WINDOW
        wake_ups = max(
            sum(count - before[each][1].get(thread, 0) for thread, count in sleeps(each).items())
            for each in group
        )
        figures = f"{wake_ups / WINDOW:.1f} wake-ups/s, {percent:.3f}% of a core"
        print(f"    {name:20}{figures}{verdict(f'{TARGET}%', percent <= TARGET)}")


def with_workers(site, language, daemons):
    with teams(site, [gradkv(language, tensor(MIB), language)]) as (team,):
        groups = daemons | {"worker": team.processes}
        team.take_turn(0)
        watch(f"a job whose {language} workers sleep", groups)
        team.prepare(1)
        team.run(lambda: watch(f"a {language} worker waits for a late one", groups))
        team.check(1)


def main():
    print(f"\nwaiting: 2 hosts, the busiest process over {WINDOW} s")
    with open_site(LOOPBACK_PAIR) as site:
        daemons = {"daemon": [daemon.process for daemon in site.daemons]}
        watch("no job", daemons)
        for language in LANGUAGES:
            with_workers(site, language, daemons)
