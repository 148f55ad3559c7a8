"""The archive, installed and used by the commands of docs/install.md."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.manual import block
from tests.packaging.user import PROTO, VERSION, User, package

PAGE = "docs/install.md"

_version = subprocess.getoutput("/usr/bin/c++ -dumpversion").split(".")[0]
needs_compiler = pytest.mark.skipif(
    not _version.isdigit() or int(_version) < 12,
    reason="the system has no C++ compiler of its own, of version 12 or later",
)


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    home = tmp_path_factory.mktemp("with a space")
    (home / "dist").mkdir()
    shutil.copy(package("*.tar.gz"), home / "dist")
    shutil.copytree("examples/cmake", home / "examples/cmake")
    spare = tmp_path_factory.mktemp("tools")  # For a system that lacks them.
    for tool in ["cmake", "make", "pkg-config"]:
        (spare / tool).symlink_to(Path(sys.prefix, "bin", tool))
    user = User(home, PATH=f"/usr/bin:/bin:{spare}")
    assert VERSION in user.run(block(PAGE, "tar xf"))
    user.put_on_path(home / ".local/bin")
    return user


@pytest.fixture
def root(user):
    return user.home / ".local"


def check_averages(output):
    for rank in range(4):
        assert f"rank {rank}: mean 1.5, mean square 3.5\n" in output


def test_loads_only_its_own_libraries_and_glibc(user, root):
    binaries = [root / "bin/gradkv", root / f"lib/libgradkv.so.{VERSION}"]
    user.check_loads_only(root, *binaries)
    user.check_loads_only(root, *binaries, LD_LIBRARY_PATH=f"{sys.prefix}/lib")


def test_no_file_names_the_environment_or_needs_a_new_glibc(root):
    for file in filter(Path.is_file, root.rglob("*")):
        content = file.read_bytes()
        assert bytes(Path(sys.prefix).resolve()) not in content, file
        assert max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", content)), default=0) <= 28, file


def test_has_the_protocol_the_deploy_files_and_the_licences(root):
    share = root / "share/gradkv"
    assert (share / PROTO).read_text() == PROTO.read_text()
    assert list(share.glob("deploy/systemd/*.service"))
    index = (share / "licenses/index.txt").read_text().splitlines()
    names = {line.split()[0] for line in index}
    assert {"cli11", "highs", "libabseil", "libgrpc", "libstdcxx", "openssl"} <= names
    assert any("cudart" in name for name in names)
    assert all(any((share / "licenses" / name).iterdir()) for name in names)


def test_the_program_runs_through_a_link(user, root, tmp_path):
    (tmp_path / "gradkv").symlink_to(root / "bin/gradkv")
    assert VERSION in user.run('"$1" --version', tmp_path / "gradkv")


@needs_compiler
def test_a_cmake_project_runs_on_two_hosts(user, root):
    check_averages(user.run(block(PAGE, "cmake --build")))
    user.check_loads_only(root, "build/average")

    too_new = "sed 's/gradkv 0.1/gradkv 999/' -i examples/cmake/CMakeLists.txt; cmake build"
    assert f"version: {VERSION}" in user.attempt(too_new).stderr


@needs_compiler
def test_a_program_built_with_pkg_config_runs_on_two_hosts(user, tmp_path):
    home = tmp_path / "home"  # A shell would split pkg-config's output at the space.
    home.symlink_to(user.home)
    check_averages(user.run(block(PAGE, "pkg-config --cflags"), HOME=str(home)))
    user.check_loads_only(home, "average")


@needs_compiler
def test_a_debug_build_can_use_abseils_mutex(user, root):
    source = '#include "absl/synchronization/mutex.h"\nint main() { absl::Mutex mutex; }\n'
    (user.home / "mutex.cc").write_text(source)
    build = 'eval "c++ -std=c++20 mutex.cc -o mutex $(pkg-config --cflags --libs gradkv)"; ./mutex'
    user.run(build, PKG_CONFIG_PATH=str(root / "lib/pkgconfig"))
