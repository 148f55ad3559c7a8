#!/usr/bin/env bash
# Runs a test, and fails if a sanitizer reported on any process that it started. A test may well
# pass over a daemon that died, or never see its output.
set -u
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
# Without a summary UBSan would write nothing there.
options=log_path=$reports/report:log_exe_name=1:print_summary=1
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:$options
export UBSAN_OPTIONS=${UBSAN_OPTIONS:-}:$options
export TSAN_OPTIONS=${TSAN_OPTIONS:-}:$options

"$@"
status=$?
# The first line of a report, since its process may be killed before the last.
if grep -rqE '(ERROR|WARNING|SUMMARY|FATAL): \w+Sanitizer:|runtime error:' "$reports"; then
  tail -v -n +1 "$reports"/* >&2
  exit 1
fi
exit "$status"
