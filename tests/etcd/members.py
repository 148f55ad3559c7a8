"""Runs a real etcd from the environment, on loopback. Put "//tests/etcd" in a test's data.

    with Etcd(folder, members=3) as etcd:       # Returns once it serves. Kills all at the end.
        serve(*etcd.flags, "--insecure")        # --etcd URLS, and with TLS the files
        etcd.leader().kill()                    # A member also has start(), freeze() and thaw().
        etcd.await_healthy()                    # Every member that is neither dead nor frozen.
        etcd.kill(); etcd.start()               # The same four, for all members. The data stays.
        etcd.ctl("get", "--prefix", "/")        # etcdctl's output, in bytes.

With `tls=True` the members show a certificate, and with `mutual=True` they demand one too. The
files are in `etcd.authority`. Each member's data and log are under folder/etcd.
"""

import json
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.end_to_end.certificates import Authority

PROGRAMS = Path(sys.prefix) / "bin"
PATIENCE = 120  # Seconds. Only a failing test waits this long.


class Member:
    def __init__(self, folder, name, scheme):
        self.name = name
        self.data = folder / name
        self.log = folder / f"{name}.log"
        self._ports = [_reserve_port(), _reserve_port()]
        client, peer = (port.getsockname()[1] for port in self._ports)
        self.url = f"{scheme}://127.0.0.1:{client}"
        self.peer_url = f"http://127.0.0.1:{peer}"
        self.flags = []
        self.process = None
        self.frozen = False

    @property
    def up(self):
        return self.process is not None and not self.frozen

    def start(self):
        """Does not wait, since one member of three cannot serve alone."""
        if self.process:
            return
        command = [PROGRAMS / "etcd", "--name", self.name, "--data-dir", self.data, *self.flags]
        command += ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        command += ["--listen-peer-urls", self.peer_url]
        command += ["--initial-advertise-peer-urls", self.peer_url]
        with self.log.open("a") as log:
            # No environment: etcd takes settings and proxies from it.
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env={})

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process, self.frozen = None, False

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        self.frozen = True

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
        self.frozen = False

    def close(self):
        self.kill()
        for port in self._ports:
            port.close()


class Etcd:
    """`flags` are for every member."""

    def __init__(self, folder, members=1, tls=False, mutual=False, flags=()):
        folder = Path(folder) / "etcd"
        folder.mkdir()
        self.authority = files = Authority(folder / "tls") if tls or mutual else None
        if files:  # Not for localhost, so that a test can dial a name that it lacks.
            files.cert, files.key = files.issue("etcd", "IP:127.0.0.1")
        scheme = "https" if files else "http"
        self.members = [Member(folder, f"m{i}", scheme) for i in range(members)]
        self.urls = ",".join(member.url for member in self.members)

        peers = ",".join(f"{member.name}={member.peer_url}" for member in self.members)
        flags = ["--initial-cluster", peers, "--logger", "zap", *flags]
        self.flags = ["--etcd", self.urls]
        self._ctl_flags = []
        if files:
            flags += ["--cert-file", files.cert, "--key-file", files.key]
            self.flags += ["--etcd-ca", str(files.ca)]
            self._ctl_flags = ["--cacert", files.ca, "--cert", files.cert, "--key", files.key]
        if mutual:
            flags += ["--client-cert-auth", "--trusted-ca-file", files.ca]
            self.flags += ["--etcd-cert", str(files.cert), "--etcd-key", str(files.key)]
        for member in self.members:
            member.flags = flags

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for member in self.members:
            member.close()

    def start(self):
        for member in self.members:
            member.start()
        self.await_healthy()

    def kill(self):
        for member in self.members:
            member.kill()

    def freeze(self):
        for member in self.members:
            member.freeze()

    def thaw(self):
        for member in self.members:
            member.thaw()

    def ctl(self, *arguments, stdin=b""):
        """Tries until it succeeds, so a command may take effect twice."""
        up = [member for member in self.members if member.up]
        command = [PROGRAMS / "etcdctl", "--endpoints", ",".join(member.url for member in up)]
        command += [*self._ctl_flags, *map(str, arguments)]
        deadline = time.monotonic() + PATIENCE
        while (
            done := subprocess.run(command, input=stdin, capture_output=True, env={})
        ).returncode:
            for member in up:
                assert member.process.poll() is None, member.log.read_text()
            assert time.monotonic() < deadline, done.stderr
            time.sleep(0.05)
        return done.stdout

    def await_healthy(self):
        self.ctl("endpoint", "health")

    def leader(self):
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            for entry in json.loads(self.ctl("endpoint", "status", "--write-out", "json")):
                if entry["Status"].get("leader") == entry["Status"]["header"]["member_id"]:
                    return next(m for m in self.members if m.url == entry["Endpoint"])
            time.sleep(0.05)
        raise AssertionError("etcd elected no leader")


def _reserve_port():
    """While it is open the system gives its port to nobody else, and etcd can still listen."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder
