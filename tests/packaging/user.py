"""Someone who has the packages, and nothing of the checkout or of its environment."""

import os
import re
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).absolute().parent
GLIBC = r"(linux-vdso|ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv))\.so"
VERSION = re.search(r'kVersion.*"(.+)"', Path("proto/version.h").read_text())[1]
PROTO = Path("proto/gradkv/v1/gradkv.proto")


def package(pattern):
    """The one in dist/ under `./dev package --check`, or else Bazel's."""
    [found] = Path(os.environ.get("GRADKV_DIST", "tools/package")).rglob(pattern)
    return found.absolute()


class User:
    def __init__(self, home, **environment):
        self.home = home
        self.environment = {"HOME": str(home), "PATH": "/usr/bin:/bin"} | environment

    def put_on_path(self, folder):
        self.environment["PATH"] = f"{folder}:{self.environment['PATH']}"

    def attempt(self, script, *arguments, timeout=240, **environment):
        return subprocess.run(
            ["bash", "-ec", script, "bash", *arguments],
            cwd=self.home,
            env=self.environment | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def run(self, script, *arguments, **options):
        done = self.attempt(script, *arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def check_loads_only(self, folder, *binaries, **environment):
        """And glibc."""
        for line in self.run('ldd "$@"', *binaries, **environment).splitlines():
            if line.startswith("\t") and "statically" not in line:
                assert f"=> {folder}/" in line or re.search(GLIBC, line), line

    def check_job(self, script):
        """Runs one of this folder's on two hosts. Each of its workers checks its own results."""
        shutil.copyfile(HERE / script, self.home / script)
        output = self.run('gradkv launch --hosts 2 --workers 1 -- python "$1"', script)
        for rank in range(2):
            assert f"rank {rank} of 2 is done, with {self.home}/" in output
