#!/usr/bin/env bash
# Takes the path of Python, and runs in Bazel's runfiles.
PYTHONDONTWRITEBYTECODE=1 exec "$1" -m tests.bench.bench
