"""Runs the `check` script and reads its table."""

import re
import subprocess
from dataclasses import dataclass


@dataclass
class Table:
    results: dict[str, str]
    details: dict[str, str]
    summary: str
    code: int


def run_check(folder, tmp_path, *arguments, **environment):
    """With nothing in the environment but the system's PATH and what is given."""
    environment = {"PATH": "/usr/bin:/bin", "TMPDIR": tmp_path} | environment
    done = subprocess.run(
        [folder / "check", *arguments],
        env={name: str(value) for name, value in environment.items()},
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        timeout=480,
    )
    print(done.stdout)
    rows = re.findall(r"^(\S+) .* (passed|FAILED|skipped) +\d+  (.*)$", done.stdout, re.MULTILINE)
    return Table(
        {name: result for name, result, _ in rows},
        {name: detail for name, _, detail in rows},
        done.stdout.rstrip().rpartition("\n")[2],
        done.returncode,
    )


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path
