#!/usr/bin/env bash
# Takes the path of Python, and runs in Bazel's runfiles.
set -euo pipefail
export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$PWD/client/python
"$1" -m tests.bench.bench
"$1" -m tests.bench.balance
