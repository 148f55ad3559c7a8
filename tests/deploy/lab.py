"""Hosts made of namespaces, so that deploy/'s paths, names and ports can be used as they stand.

The test's own process moves to a network that has no way out. Each host has an address there, a
name, and a read-only root with the system's programs, the environment and gradkv. Its processes
have the uid that is asked for and no capabilities, but all files seem to be their own.
"""

import contextlib
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.cli.program import GRADKV, PATIENCE, wait_for

TOOLS = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
IMAGE_ENV = {"PATH": f"/opt/bin:{sys.prefix}/bin:/usr/bin:/bin", "PYTHONPATH": "/opt/python"}
SYSTEM = ["/bin", "/dev", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr", sys.prefix]
_numbers = itertools.count(2)


def _tool(script):
    subprocess.run(["sh", "-ec", script], env=TOOLS, check=True)


def can_isolate():
    inside = "ip link add type veth && ip link add type bridge && unshare --map-user=1 true"
    tools = "command -v hostname && command -v pivot_root && command -v nsenter"
    script = f"{tools} && unshare -Urnm unshare --pid --fork --mount-proc sh -c '{inside}'"
    return subprocess.run(["sh", "-c", script], env=TOOLS).returncode == 0


def isolate():
    """For good, and only while the process has one thread."""
    maps = {"setgroups": "deny", "uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    _tool("ip link add switch up type bridge; ip address add 10.77.0.1/24 dev switch")


class Lab:
    """`shared` is /shared on every host."""

    def __init__(self, folder):
        self._folder = folder
        self._undo = contextlib.ExitStack()
        self.shared, self._etc = self.new_folder(), self.new_folder()
        (self._etc / "nsswitch.conf").write_text("hosts: files\n")
        self.publish("localhost", "127.0.0.1")
        self.mounts = {path: path for path in SYSTEM if os.path.exists(path)} | {
            "/etc/hosts": self._etc / "hosts",
            "/etc/nsswitch.conf": self._etc / "nsswitch.conf",
            "/opt/bin/gradkv": GRADKV,
            "/opt/python": shutil.copytree("client/python", folder / "python"),
            "/shared": self.shared,
        }

    def new_folder(self):
        path = self._folder / f"folder-{len(list(self._folder.iterdir()))}"
        path.mkdir()
        return path

    def publish(self, name, address):
        with (self._etc / "hosts").open("a") as hosts:
            hosts.write(f"{address} {name}\n")

    def host(self, name, mounts):
        host = Host(name, self.new_folder(), self.mounts | mounts)
        self._undo.callback(host.close)
        return host

    def close(self):
        self._undo.close()


class Host:
    """`mounts` maps its paths to ours. One that ends in ":ro" is read-only."""

    def __init__(self, name, folder, mounts):
        number = next(_numbers)
        self.name, self.address, self._folder = name, f"10.77.0.{number}", folder
        self._processes = []
        script = [f"mount -t tmpfs root {folder}", f"cd {folder}", "mkdir old"]
        for target, source in sorted(mounts.items()):
            target, _, options = target.partition(":")
            place = shlex.quote("." + target)
            if os.path.isdir(source):
                script.append(f"mkdir -p {place}")
            else:
                script += [f"mkdir -p .{os.path.dirname(target)}", f": >{place}"]
            script.append(f"mount --rbind {shlex.quote(str(source))} {place}")
            if options:
                script.append(f"mount -o remount,bind,{options} {place}")
        script += [
            f"hostname {name}",
            f"ip link add eth0 type veth peer name port{number} netns {os.getpid()}",
            f"ip address add {self.address}/24 dev eth0; ip link set eth0 up; ip link set lo up",
            "pivot_root . old; umount -l /old; mount -o remount,bind,ro /",
            "echo ready; exec cat",
        ]
        command = ["unshare", "--net", "--mount", "--uts", "sh", "-ec", "\n".join(script)]
        self._holder = subprocess.Popen(
            command, env=TOOLS, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._holder.stdout.readline() == b"ready\n"
        _tool(f"ip link set port{number} master switch up")

    def start(self, command, uid, env=None, cwd="/"):
        """As a container's command, it is process 1, and its end is that of all its children."""
        assert uid != 0
        words = ["nsenter", f"--target={self._holder.pid}", "--net", "--mount", "--uts"]
        words += ["unshare", "--pid", "--kill-child", "--mount-proc"]
        words += ["unshare", f"--map-user={uid}", f"--map-group={uid}", "env", "-i", "-C", cwd]
        words += [f"{name}={value}" for name, value in (IMAGE_ENV | (env or {})).items()]
        log = self._folder / f"{len(self._processes)}.log"
        self._processes.append(Process(words + command, log))
        return self._processes[-1]

    def close(self):
        for process in self._processes:
            process.close()
            print(f"---- {self.name}\n{process.output()}")
        self._holder.communicate()


class Process:
    def __init__(self, words, log):
        self._log = log
        with log.open("w") as file:
            self._parent = subprocess.Popen(
                words, env=TOOLS, stdin=subprocess.PIPE, stdout=file, stderr=file
            )

    def output(self):
        return self._log.read_text()

    def until(self, condition, what):
        """Fails at once if the process ends first."""

        def met():
            over = self._parent.poll() is not None
            value = condition()
            assert value or not over, f"it ended before {what}:\n{self.output()}"
            return value

        return wait_for(met, what)

    def await_output(self, text):
        self.until(lambda: text in self.output(), repr(text))

    def tell(self, line):
        os.write(self._parent.stdin.fileno(), f"{line}\n".encode())

    def signal(self, number):
        pid = self._parent.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            os.kill(int(child), number)

    def wait(self):
        return self._parent.wait(PATIENCE)

    def close(self):
        if self._parent.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                self.signal(signal.SIGKILL)
            self._parent.kill()
        self._parent.communicate()
