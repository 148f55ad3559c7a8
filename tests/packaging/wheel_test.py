"""The wheel, with the environment's copies of the packages that it depends on."""

import base64
import csv
import email
import hashlib
import re
import sys
import zipfile
from pathlib import Path

import pytest

from tests.packaging.user import PROTO, VERSION, User, package

DIST_INFO = f"gradkv-{VERSION}.dist-info"
INSTALL = '"$1" -m pip --python venv/bin/python install --no-index --no-compile "${@:2}"'


@pytest.fixture(scope="module")
def files():
    with zipfile.ZipFile(package("*.whl")) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist()}


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("with a space"))
    user.run('"$1" -m venv --without-pip --system-site-packages venv', sys.executable)
    user.run(INSTALL, sys.executable, f"{package('*.whl')}[torch]")
    user.put_on_path(user.home / "venv/bin")
    return user


def test_its_record_lists_every_file_with_its_hash(files):
    record = f"{DIST_INFO}/RECORD"
    rows = {name: rest for name, *rest in csv.reader(files[record].decode().splitlines())}
    assert rows.keys() == files.keys()
    assert rows.pop(record) == ["", ""]
    for name, (digest, size) in rows.items():
        stated = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=")
        assert (stated, int(size)) == (hashlib.sha256(files[name]).digest(), len(files[name]))


def test_its_tag_is_true(files, user):
    tag = email.message_from_bytes(files[f"{DIST_INFO}/WHEEL"])["Tag"]
    assert package("*.whl").name == f"gradkv-{VERSION}-{tag}.whl"
    needed = re.findall(rb"\0GLIBC_2\.(\d+)", b"".join(files.values()))
    assert max(map(int, needed)) <= int(re.fullmatch(r"py3-none-manylinux_2_(\d+)_x86_64", tag)[1])
    user.check_loads_only(user.home / "venv", "venv/bin/gradkv")


def test_the_daemon_finds_all_its_symbols_in_glibc_2_28(user):
    glibc = Path(sys.prefix, "x86_64-conda-linux-gnu/sysroot/lib64")
    run = '"$1/ld-2.28.so" --inhibit-cache --library-path "$1" venv/bin/gradkv --version'
    assert VERSION in user.run(run, glibc, LD_BIND_NOW="1")


def test_asks_for_a_protobuf_that_accepts_its_generated_code(files):
    [generator] = re.findall(rb"Protobuf Python Version: (.+)", files["gradkv/v1/gradkv_pb2.py"])
    needs = email.message_from_bytes(files[f"{DIST_INFO}/METADATA"]).get_all("Requires-Dist")
    assert f"protobuf>={generator.decode()}" in needs


def test_has_every_module_the_types_the_protocol_and_the_licences(files):
    client = Path("client/python")
    assert {str(file.relative_to(client)) for file in client.rglob("*.py")} <= files.keys()
    assert {"gradkv/py.typed", "gradkv/v1/gradkv_pb2.pyi"} <= files.keys()
    assert files["gradkv/v1/gradkv.proto"] == PROTO.read_bytes()
    assert b"Apache License" in files[f"{DIST_INFO}/licenses/libgrpc/LICENSE"]


def test_runs_a_job_on_two_hosts(user):
    assert VERSION in user.run("gradkv --version")
    user.check_job("numpy_job.py")
