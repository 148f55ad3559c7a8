"""examples/grpcurl and examples/stubs, which have nothing of gradkv but its .proto."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli.program import PATIENCE
from tests.end_to_end.certificates import Authority

PROGRAMS = Path(sys.prefix) / "bin"
GRPCURL = Path("examples/grpcurl/worker.sh").absolute()
STUBS = Path("examples/stubs/worker.py").absolute()
KINDS = ["grpcurl by reflection", "grpcurl by proto", "stubs"]
OVER_4_MIB = (1 << 20) + 12_345  # Elements.


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    """A folder with the .proto alone, and what protoc makes of it."""
    folder = tmp_path_factory.mktemp("stubs")
    shutil.copy("proto/gradkv/v1/gradkv.proto", folder)
    command = [PROGRAMS / "protoc", "--python_out=.", "--grpc_python_out=.", "gradkv.proto"]
    plugin = f"--plugin=protoc-gen-grpc_python={PROGRAMS}/grpc_python_plugin"
    subprocess.run([*command, plugin], cwd=folder, check=True)
    return folder


@pytest.fixture
def worker(folder, stubs, token):
    """Starts one, and returns a function that waits for its result or its complaint."""
    processes = []

    def start(kind, daemon, values, rank=0, world_size=1, ca=None, **variables):
        source, result = (folder / f"{len(processes)}.{end}" for end in ("in", "out"))
        source.write_bytes(bytes(values))
        env = {
            "PATH": f"{PROGRAMS}:/usr/bin:/bin",
            "PYTHONPATH": stubs,
            "GRADKV_ADDRESS": daemon.status()["self"]["address"],
            "GRADKV_TOKEN_FILE": token,
            "GRADKV_JOB": 'a "job" \\ é',
            "RANK": str(rank),
            "WORLD_SIZE": str(world_size),
        }
        if kind == "stubs":
            command = [sys.executable, STUBS, source, result]
            env |= {"GRADKV_TLS_CA": ca} if ca else {}
        else:
            command = [GRPCURL, source, result, *(["-cacert", ca] if ca else ["-plaintext"])]
            command += ["-import-path", stubs, "-proto", "gradkv.proto"] * kind.endswith("proto")
        process = subprocess.Popen(command, env=env | variables, stderr=subprocess.PIPE, text=True)
        processes.append(process)

        def finish():
            complaint = process.communicate(timeout=PATIENCE)[1]
            if process.returncode == 0:
                return result.read_bytes()
            assert not result.exists()
            return complaint

        return finish

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def daemon(serve, token):
    return serve("--listen", "127.0.0.1:0", "--token-file", token)


def assert_sums(worker, kinds, daemons, elements, **options):
    values = np.random.default_rng(0).standard_normal((2, elements), np.float32)
    ranks = [worker(kinds[i], daemons[i], values[i], i, 2, **options) for i in range(2)]
    for finish in ranks:
        result = finish()
        assert isinstance(result, bytes), result
        np.testing.assert_array_equal(np.frombuffer(result, np.float32), values[0] + values[1])


@pytest.mark.parametrize("kind", KINDS)
def test_a_round_of_a_large_tensor_between_two_hosts(worker, serve, address, token, kind):
    daemons = [serve("--coordinator", address, "--token-file", token) for _ in range(2)]
    assert_sums(worker, [kind, kind], daemons, OVER_4_MIB)


@pytest.mark.parametrize("elements", [0, 1, 1 << 19])
def test_both_in_one_job_with_sizes_at_the_edges_of_parts(worker, daemon, elements):
    assert_sums(worker, KINDS[1:], [daemon, daemon], elements)


def test_with_tls_and_a_token_file_from_windows(worker, serve, token, folder):
    token.write_bytes(b"\xef\xbb\xbfopen sesame\r\n\r\n")
    files = Authority(folder / "tls")
    daemon = serve("--listen", "127.0.0.1:0", "--token-file", token, *files.flags)
    assert_sums(worker, KINDS[::2], [daemon, daemon], 3, ca=files.ca)


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_token_is_reported(worker, daemon, folder, kind):
    (folder / "wrong").write_text("open barley\n")
    complaint = worker(kind, daemon, bytes(4), GRADKV_TOKEN_FILE=folder / "wrong")()
    assert "unauthenticated" in complaint.lower()


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_failed_call_is_reported(worker, daemon, kind):
    assert "has 4 bytes, but the data has 5" in worker(kind, daemon, bytes(5))()
    assert "rank" in worker(kind, daemon, bytes(4), rank=3, world_size=2)()
