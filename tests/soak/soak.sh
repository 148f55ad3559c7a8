#!/usr/bin/env bash
# Takes the path of Python and the soak's flags, and runs in Bazel's runfiles.
set -euo pipefail
export PYTHONDONTWRITEBYTECODE=1
exec "$1" -m tests.soak.main "${@:2}"
