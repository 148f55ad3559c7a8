"""The comparison's arithmetic, checks and reports. Nothing here depends on a time."""

import math
import os
from types import SimpleNamespace

import numpy as np
import pytest

from tests.bench import all_reduce, main
from tests.bench.comparison import contestants, report
from tests.bench.comparison.bound import bytes_in_bound, link_bound
from tests.bench.comparison.resnet import resnet50_shapes
from tests.bench.comparison.results import Result
from tests.bench.comparison.rows import BOUND, GLOO, LOOPBACK_PAIR, MIB, MPI, all_rows
from tests.bench.comparison.sites import open_site
from tests.bench.comparison.team import POOL, WrongResult, take_turns, teams, write_pools
from tests.bench.lab import Host
from tests.bench.players.player import Pool

SHAPES = [(POOL + 5,), (3, 4)]
PAGE = f"before\n{report.BEGIN}old tables\n{report.END}after\n"


@pytest.mark.parametrize(
    ("hosts", "milliseconds", "tensors"),
    [
        ([Host(1, 400)] * 4, 526, 1.5),
        ([Host(4, 400)] * 2, 351, 1),
        ([Host(1, 400)] * 3 + [Host(1, 100)], 1403, 1),
        ([Host(1, 400)] * 4 + [Host(0, 400)] * 4, 351, 1),
        ([Host(1, 400)] * 4 + [Host(0, 400)], 468, 4 / 3),
    ],
)
def test_link_bound(hosts, milliseconds, tensors):
    assert round(1e3 * link_bound(hosts, 16 * MIB)) == milliseconds
    assert bytes_in_bound(hosts, 16 * MIB) == round(tensors * 16 * MIB)


def test_slow_links_lower_every_rate_alike():
    for usual, slow in zip(all_rows().values(), all_rows(4).values(), strict=True):
        if usual.bound:
            assert [4 * host.mbit for host in slow.hosts] == [host.mbit for host in usual.hosts]
            assert slow.bound == pytest.approx(4 * usual.bound)
    assert all_rows(4)["four_hosts"].title == "4 hosts x 1 worker, 16 MiB, 100 Mbit/s"


def test_resnet_50_has_its_known_size():
    shapes = resnet50_shapes()
    assert (len(shapes), sum(map(math.prod, shapes))) == (161, 25_557_032)


def test_lines_name_their_contestants():
    for row in all_rows().values():
        names = [each.name for each in row.contestants] + [BOUND] * bool(row.bound)
        assert len(set(names)) == len(names)
        for line in row.lines:
            assert {line.ours, line.limit, GLOO, MPI if line.mpi else GLOO} <= set(names)


def test_a_pool_shows_a_wrong_element_a_stale_result_and_swapped_chunks(tmp_path):
    write_pools(tmp_path, 8)
    total, part = np.zeros((2, 3 * POOL), np.float32)
    for rank in reversed(range(8)):
        Pool(tmp_path / f"pool-{rank}").fill(part, 7)
        total += part
    pool = Pool(tmp_path / "pool-sum")
    assert pool.matches(total, 7)
    assert not pool.matches(total, 8)
    assert not pool.matches(np.roll(total, 1 << 18), 7)
    total[-1] = np.nextafter(total[-1], np.inf)
    assert not pool.matches(total, 7)


def test_turns_rotate_and_the_warm_up_does_not_count():
    log = []

    def team(name):
        def take_turn(seed):
            log.append((name, seed))
            return len(log)

        return SimpleNamespace(name=name, take_turn=take_turn)

    seconds = take_turns(list(map(team, "abc")), 2, warmup=1)
    assert "".join(name for name, _ in log) == "abcbcacab"
    assert seconds == {"a": [6, 8], "b": [4, 9], "c": [5, 7]}
    assert len({seed for _, seed in log}) == 3


@pytest.fixture(scope="module")
def site():
    with open_site(LOOPBACK_PAIR) as site:
        yield site


@pytest.mark.parametrize(
    "contestant",
    [
        contestants.gradkv("C++", SHAPES, order="at_once"),
        contestants.gradkv("C++ keys", SHAPES, "C++", "push_pull", "at_once", "ordinary"),
        contestants.gradkv("Python keys", SHAPES, "Python", "push_pull", "at_once"),
        contestants.bare_grpc("streams", SHAPES, "keep"),
        contestants.bare_grpc("round trips", [(1024,)] * 3, "round_trips"),
        contestants.plain_loop(SHAPES),
    ],
    ids=lambda contestant: contestant.name,
)
def test_a_right_result_passes_and_a_wrong_one_is_caught(site, contestant):
    with teams(site, [contestant]) as (team,):
        assert len(take_turns([team], 2, warmup=0)[contestant.name]) == 2
        team.prepare(1)
        team.run()
        with pytest.raises(WrongResult, match="on rank 0"):
            team.check(2)


def test_a_player_that_fails_is_named(site):
    broken = contestants.on_workers("rival", SHAPES, lambda folder: ["false"])
    with pytest.raises(AssertionError, match="rival failed"), teams(site, [broken]):
        pass


def one_host_result(**milliseconds):
    row = all_rows()["one_host"]
    names = {"ours": row.lines[0].ours, "loop": row.lines[0].limit, "gloo": GLOO}
    seconds = {names[who]: [each / 1e3 for each in turns] for who, turns in milliseconds.items()}
    return Result(row, seconds, [f"{MPI}: not here"])


def test_ratios_are_taken_turn_by_turn_and_a_loss_is_shown():
    result = one_host_result(ours=[10, 20, 60], loop=[10, 10, 50], gloo=[30, 100, 30])
    text = " ".join(report.as_text(result).split())
    assert "over two-thread loop 1.20 (1.00 to 2.00), target 1.3: met" in text
    assert "as fast as Gloo 3.00 (0.50 to 5.00), target 4: MISSED" in text
    tables = report.as_markdown([result], slowdown=2)
    cells = "1.20 (1.00 to 2.00)<br>≤ 1.3: met | 3.00 (0.50 to 5.00)<br>≥ 4: **missed** |  |"
    assert cells in tables
    assert "| C++, empty(): 20.0 ms (10.0 to 60.0) | 30.0 ms (30.0 to 100.0) |  |" in tables
    assert "1/2 of its usual rate" in tables
    assert "skipped: Open MPI: not here" in tables


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("BUILD_WORKSPACE_DIRECTORY", str(tmp_path))
    monkeypatch.delenv("GRADKV_BENCH_PREFIX", raising=False)
    (tmp_path / "docs").mkdir()
    (tmp_path / report.PAGE).write_text(PAGE)
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "skipped", "complete"),
    [
        ([], [], True),
        (["--slow-links", "2"], [], True),
        ([], ["needs root"], False),
        (["--rows", "small"], [], False),
        (["--turns", "1"], [], False),
        (["--without", "gloo"], [], False),
    ],
)
def test_only_a_complete_run_rewrites_the_manual(
    checkout, monkeypatch, capsys, arguments, skipped, complete
):
    def measure(row, *_):
        return Result(row, {each.name: [0.5] for each in row.contestants}, skipped)

    monkeypatch.setattr(all_reduce, "measure", measure)
    all_reduce.main(main.parse(arguments))
    written = checkout / (report.PAGE if complete else "bench-results/all_reduce.md")
    assert f"wrote {written}" in capsys.readouterr().out
    assert "4 KiB, loopback: Python" in written.read_text()
    page = (checkout / report.PAGE).read_text()
    assert ("old tables" not in page) == complete
    assert page.startswith(f"before\n{report.BEGIN}")
    assert page.endswith(f"{report.END}after\n")


def test_the_manual_has_a_place_for_the_tables(checkout):
    with open(report.PAGE) as manual:
        (checkout / report.PAGE).write_text(manual.read())
    assert report.write_tables(checkout, "tables\n", complete=True) == checkout / report.PAGE


@pytest.mark.parametrize(("user", "lacking"), [(1000, "root"), (0, "iproute2")])
def test_shaped_rows_say_why_they_are_skipped(checkout, monkeypatch, capsys, user, lacking):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.setenv("PATH", str(checkout))
    all_reduce.main(main.parse(["--rows", "helpers", "training"]))
    assert capsys.readouterr().out.count(f"needs {lacking}") == 2
    assert (checkout / "bench-results/all_reduce.md").read_text().count(f"needs {lacking}") == 2


def test_rows_choose_their_sections():
    assert main.parse(["--rows", "keys"]).section == ["growth"]
    assert main.parse(["tables", "--rows", "small"]).section == ["tables", "all_reduce"]
    assert main.parse([]).section == main.SECTIONS


@pytest.mark.parametrize(
    "arguments", ["--turns 0", "--slow-links nan", "--rows nothing", "--without nccl"]
)
def test_bad_options_are_refused(arguments, capsys):
    with pytest.raises(SystemExit):
        main.parse(arguments.split())
    assert f"argument {arguments.split()[0]}" in capsys.readouterr().err
