"""Settings, tokens and readers."""

import os
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest

import gradkv
from gradkv import _settings, _version
from tests.cli.program import PATIENCE, wait_for
from tests.python import jobs


def test_settings_from_the_environment(cluster, monkeypatch):
    job = jobs.new_job()
    for name, value in {
        "GRADKV_ADDRESS": cluster[0].address,
        "GRADKV_JOB": job,
        "SLURM_PROCID": "0",
        "RANK": " 1 ",
        "SLURM_NTASKS": "2",
    }.items():
        monkeypatch.setenv(name, value)

    def work(options):
        with gradkv.connect(**options) as kv:
            return kv.rank, kv.world_size

    other = {"address": cluster[1].address, "job": job, "rank": 0, "world_size": 2}
    assert jobs.on_each([{}, other], work) == [(1, 2), (0, 2)]


@pytest.mark.parametrize(
    ("options", "variables", "phrase"),
    [
        ({"address": "localhost"}, {}, "neither HOST:PORT nor unix:PATH"),
        ({"address": "unix:/" + "x" * 200}, {}, "address must be a path of at most"),
        ({"rank": 0}, {}, "rank=0 needs a world size"),
        ({"rank": 0, "world_size": 0}, {}, "world_size must be"),
        ({"rank": 2}, {"WORLD_SIZE": "2"}, "rank=2 must be below WORLD_SIZE=2"),
        ({}, {"SLURM_NTASKS": "2"}, "SLURM_NTASKS=2 needs a rank"),
        ({}, {"RANK": "one"}, "RANK must be a whole number"),
        ({"local_rank": -1}, {}, "local_rank must be"),
        ({"reader": True, "rank": 0}, {}, "a reader has no rank"),
        ({"job": ""}, {}, "job must be"),
        ({"timeout": 0}, {}, "timeout must be above 0"),
        ({}, {"GRADKV_CONNECT_TIMEOUT": "1m"}, "GRADKV_CONNECT_TIMEOUT must be"),
    ],
)
def test_bad_settings(addresses, monkeypatch, options, variables, phrase):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(gradkv.InvalidArgumentError, match=phrase):
        gradkv.connect(**{"address": addresses[0]} | options)


@pytest.mark.parametrize(
    ("mask", "variable", "given", "sent"),
    [
        ("0,5", "1", None, 5),
        ("6, 4,", "3", None, 4),
        ("6,4", "", None, 6),
        ("7", "2", None, 7),
        ("0,5", "0", 1, 1),
        ("", "1", None, 1),
        ("-1", "", None, None),
        ("0,GPU-2b", "1", None, 1),
    ],
)
def test_the_local_rank_goes_through_a_mask_of_numbers(monkeypatch, mask, variable, given, sent):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
    monkeypatch.setenv("LOCAL_RANK", variable)
    assert _settings._ranks(None, None, given) == (0, 1, sent)


def test_the_versions_are_those_of_the_daemon():
    header = Path("proto/version.h").read_text()
    assert f'kVersion[] = "{gradkv.__version__}";' in header
    assert f"kOldestProtocol = {_version.OLDEST_PROTOCOL};" in header
    assert f"kProtocol = {_version.PROTOCOL};" in header


def test_no_daemon(folder):
    with pytest.raises(gradkv.UnavailableError, match=f"gradkv serve --socket {folder}/none"):
        gradkv.connect(f"unix:{folder}/none", timeout=0.1)


def test_waits_for_the_daemon_to_start(folder, serve):
    path = folder / "späte Ankunft.sock"
    starter = threading.Thread(target=serve, kwargs={"socket": path})
    starter.start()
    with gradkv.connect(f"unix://{path}") as kv:
        assert kv.all_reduce("a", 1, timeout=float("inf")) == 1
    starter.join()


def test_the_default_socket_must_be_in_a_private_folder(folder, serve, monkeypatch):
    daemon = serve()
    monkeypatch.setattr(_settings, "_DEFAULT_SOCKET", str(daemon.socket))
    gradkv.connect().close()
    folder.chmod(0o777)
    with pytest.raises(gradkv.PermissionDeniedError, match="not a private folder"):
        gradkv.connect()


def test_a_missing_rank_is_named_and_nothing_is_left_behind(addresses):
    def resources():
        return threading.active_count(), len(os.listdir("/proc/self/fd"))

    threads = threading.active_count()
    with pytest.raises(gradkv.DeadlineExceededError, match="rank 1"):
        gradkv.connect(addresses[0], job=jobs.new_job(), rank=0, world_size=2, timeout=1)
    wait_for(lambda: threading.active_count() <= threads, "the threads to end")
    _, descriptors = resources()
    for _ in range(5):
        jobs.run(addresses, 1, lambda kv: kv.empty(10))
    wait_for(lambda: resources()[0] <= threads and resources()[1] <= descriptors, "a clean end")


def test_tokens(serve, address, token, folder, monkeypatch):
    serve("--listen", address, "--token-file", token)
    with pytest.raises(gradkv.UnauthenticatedError, match="needs a token"):
        gradkv.connect(address)
    copy = folder / "copy"
    with pytest.raises(gradkv.InvalidArgumentError, match="cannot read the token file"):
        gradkv.connect(address, token_file=copy)
    copy.write_text("two\nlines")
    with pytest.raises(gradkv.InvalidArgumentError, match="must hold one line"):
        gradkv.connect(address, token_file=copy)
    copy.write_text("open barley")
    with pytest.raises(gradkv.UnauthenticatedError, match="refused the token"):
        gradkv.connect(address, token_file=copy)
    copy.write_bytes(b"\xef\xbb\xbfopen sesame\r\n")
    monkeypatch.setenv("GRADKV_TOKEN_FILE", str(copy))
    with gradkv.connect(address) as kv:
        assert kv.all_reduce("a", 2) == 2


def test_a_token_given_for_its_file_is_not_repeated(address, monkeypatch):
    monkeypatch.setenv("GRADKV_TOKEN_FILE", secret := "0123456789abcdef" * 3)
    with pytest.raises(gradkv.InvalidArgumentError, match="not the token itself") as error:
        gradkv.connect(address)
    assert secret not in "".join(traceback.format_exception(error.value))


def test_a_reader_sees_a_kept_job(either, monkeypatch):
    job = jobs.new_job()
    jobs.run(either, 1, lambda kv: kv.init("k", np.arange(5000)), job=job, keep=True)
    monkeypatch.setenv("RANK", "3")
    with gradkv.connect(either[0], job=job, reader=True) as reader:
        assert (reader.rank, reader.world_size) == (-1, 0)
        assert reader.pull("k").tolist() == list(range(5000))
        assert reader.pull("k", out=np.zeros(5000, np.int64))[-1] == 4999
        with pytest.raises(gradkv.FailedPreconditionError, match="only list and pull"):
            reader.barrier()


def test_one_thread_can_set_up_two_workers_with_futures(addresses):
    def both(start):
        return [future.result(PATIENCE) for future in [start(0), start(1)]]

    workers = both(
        lambda rank: gradkv.connect_async(addresses[rank], job="futures", rank=rank, world_size=2)
    )
    with workers[0], workers[1]:
        assert [x.shape for x in both(lambda rank: workers[rank].empty_async(3))] == [(3,), (3,)]
        options = {"size": 2, "global_batch": 2, "root": 1, "order": lambda _: [7, 9]}
        series = both(lambda rank: workers[rank].batches_async("b", **options))
        batches = both(lambda rank: series[rank].next_async())
        assert [batch.indices.tolist() for batch in batches] == [[7], [9]]
        assert both(lambda rank: series[rank].next_async()) == [None, None]
        with pytest.raises(gradkv.InvalidArgumentError, match="size"):
            workers[0].batches_async("c", size=0, global_batch=1).result(PATIENCE)
