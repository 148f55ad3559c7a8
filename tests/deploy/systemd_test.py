"""Runs the unit's command with its settings on two hosts, as a user's systemd would."""

import configparser
import shlex
import shutil
import signal
from pathlib import Path

UID = 1234
HOME = "/home/ada"
SPECIFIERS = {"%h": HOME, "%E": f"{HOME}/.config"}


def unit():
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(Path("deploy/systemd/gradkv.service").read_text())
    return parser


def install(lab, name):
    home = lab.new_folder()
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/gradkv").symlink_to("/opt/bin/gradkv")
    (home / ".config/gradkv").mkdir(parents=True)
    (home / ".config/gradkv/token").write_text("open sesame\n")
    shutil.copy("deploy/systemd/serve.toml", home / ".config/gradkv")
    shutil.copy("tests/deploy/fixed_worker.py", home / "train.py")
    host = lab.host(name, {HOME: home, "/tmp": lab.new_folder()})
    lab.publish(name, host.address)
    return host


def test_workers_need_only_their_ranks(lab):
    line = unit()["Service"]["ExecStart"]
    for specifier, value in SPECIFIERS.items():
        line = line.replace(specifier, value)
    hosts = [install(lab, f"node{number}") for number in range(2)]
    daemons = [host.start(shlex.split(line), UID, cwd=HOME) for host in hosts]
    for daemon in daemons:
        daemon.await_output("listening")

    workers = [
        host.start(["python", "train.py"], UID, {"RANK": rank, "WORLD_SIZE": 2}, cwd=HOME)
        for rank, host in enumerate(hosts)
    ]
    for rank, worker in enumerate(workers):
        assert worker.wait() == 0
        assert f"rank {rank} of 2 is {UID}@node{rank}" in worker.output()
        assert "the sum is [3.0]" in worker.output()

    for daemon in daemons:
        daemon.signal(signal.SIGTERM)
        assert daemon.wait() == 0  # Or systemd would call a stop a failure.
