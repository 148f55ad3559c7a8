import json

import numpy as np
import pytest

from tests.cli.program import GRADKV, PATIENCE, assert_refused, gradkv
from tests.cli.stock_client import Session, tensor

QUICK = ("--iterations", 3, "--warmup", 1)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int32", "int64"])
@pytest.mark.parametrize("buffers", ["shared", "ordinary"])
def test_bare_run_prints_json(dtype, buffers):
    sizes = ("--min-size", 8, "--max-size", "1MiB", "--factor", 50)
    flags = ("--workers", "2,1,0", "--dtype", dtype, "--buffers", buffers, "--format", "json")
    result = gradkv("bench", *QUICK, *sizes, *flags)
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert (report["world_size"], report["dtype"], report["buffers"]) == (3, dtype, buffers)
    assert [row["bytes"] for row in report["results"]] == [8, 400, 20_000, 1_000_000]
    for row in report["results"]:
        assert row["wrong"] == 0
        assert row["min_us"] <= row["time_us"] <= row["max_us"]
        assert row["algbw_gbs"] == pytest.approx(row["bytes"] / row["time_us"] / 1e3, rel=1e-3)
        assert row["busbw_gbs"] == pytest.approx(row["algbw_gbs"] * 4 / 3, rel=1e-3)


def test_table_under_launch():
    bench = (GRADKV, "bench", *QUICK, "--max-size", "4KiB")
    result = gradkv("launch", "--hosts", 2, "--workers", 2, "--", *bench)
    assert result.returncode == 0, result.stderr
    title, header, *rows = result.stdout.splitlines()
    assert "world size 4" in title
    assert header.endswith("#wrong")
    cells = [row.removeprefix("[rank 0]").split() for row in rows]
    assert [(row[0], row[1], row[5]) for row in cells] == [
        ("1024", "256", "0"),
        ("4096", "1024", "0"),
    ]


def test_wrong_sums_and_the_slowest_rank_are_reported(serve, start):
    daemon = serve()
    place = {"GRADKV_ADDRESS": daemon.address, "RANK": "0", "WORLD_SIZE": "2"}
    flags = ("--max-size", 400, "--iterations", 3, "--warmup", 0, "--format", "json")
    bench = start("bench", *flags, env=place)
    with Session(daemon.address) as faulty:
        faulty.join(rank=1, world_size=2)
        for _ in range(3):
            faulty.call(barrier={})
            faulty.call(all_reduce={"name": "bench"}, **tensor(np.full(100, np.nan, np.float32)))
            faulty.call(barrier={})
        seconds, wrong = [900.0, 100.0, 200.0], 5
        faulty.call(gather={}, **tensor(np.array([*seconds, wrong])))
        faulty.call(close={})
    out, err = bench.communicate(timeout=PATIENCE)
    (row,) = json.loads(out)["results"]
    assert (row["wrong"], row["time_us"]) == (305, 200e6)
    assert (bench.returncode, err) == (1, b"gradkv: 305 elements were wrong\n")


@pytest.mark.parametrize(
    "flags",
    [
        "--min-size 2MiB --max-size 1MiB",
        "--min-size 3",
        "--max-size 8M",
        "--max-size 999TiB",
        "--factor 1",
        "--iterations 0",
        "--dtype int8",
        "--workers 0",
    ],
)
def test_bad_flags(flags):
    assert_refused(gradkv("bench", *flags.split()), flags.split()[0])
