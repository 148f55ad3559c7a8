"""Times gradkv, Gloo, Open MPI and the physical limit, in turns within one run."""

from tests.bench.comparison import report
from tests.bench.comparison.results import Result
from tests.bench.comparison.rows import BOUND, all_rows
from tests.bench.comparison.sites import open_site
from tests.bench.comparison.team import take_turns, teams
from tests.bench.lab import NoLab

ROWS = list(all_rows())


def measure(row, turns, without=()):
    """Leaves out the contestants whose names contain one of `without`."""
    wanted = [each for each in row.contestants if not any(map(each.is_named, without))]
    try:
        with open_site(row.hosts) as site:
            obstacles = {each.name: why for each in wanted if (why := each.obstacle(site))}
            with teams(site, [each for each in wanted if each.name not in obstacles]) as started:
                totals = take_turns(started, turns) if started else {}
    except NoLab as why:
        return Result(row, {}, [str(why)])
    seconds = {name: [each / row.calls for each in times] for name, times in totals.items()}
    if row.bound:
        seconds[BOUND] = [row.bound] * turns
    return Result(row, seconds, [f"{name}: {why}" for name, why in obstacles.items()])


def main(options):
    print("\nfloat32 all-reduce: median (least to most) over the turns")
    if options.slow_links != 1:
        print(f"every shaped link runs at 1/{options.slow_links:g} of its usual rate")
    results = []
    for name, row in all_rows(options.slow_links).items():
        if not options.rows or name in options.rows:
            print(f"\n{name}: {row.title}")
            results.append(measure(row, options.turns or row.turns, options.without))
            print(report.as_text(results[-1]))
    narrowed = options.rows or options.turns or options.without
    complete = not narrowed and not any(result.skipped for result in results)
    report.publish(results, options.slow_links, complete)
