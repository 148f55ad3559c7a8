#!/usr/bin/env bash
# The main program of a pytest target: PYTHON FILE [PYTEST_ARG...], run in Bazel's runfiles.
set -euo pipefail
export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$PWD:$PWD/client/python
exec "$1" -m pytest -p no:cacheprovider -ra --rootdir=. --junitxml="$XML_OUTPUT_FILE" \
  -k "${TESTBRIDGE_TEST_ONLY:-}" "${@:2}"
