#!/usr/bin/env bash
# Takes the path of Python and the sections to run, and runs in Bazel's runfiles.
set -euo pipefail
export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$PWD/client/python
exec "$1" -m tests.bench.main "${@:2}"
