#!/usr/bin/env bash
# Each "host" is a `gradkv launch` on loopback: a daemon and two workers. The paths are those in
# Bazel's runfiles.
set -euo pipefail

folder=$(mktemp -d /tmp/gradkv-XXXXXX)
declare -A pids
trap 'kill -9 "${pids[@]}" 2>/dev/null || true; rm -rf "$folder"' EXIT
head -c 24 /dev/urandom | base64 >"$folder/token"
mkfifo "$folder/lines"
flags=(--listen 127.0.0.1:0 --token-file "$folder/token" --log-level error)

# It has no workers, so any host that has some can be lost. With --etcd there would be no need of it.
cli/gradkv serve --socket "$folder/socket" "${flags[@]}" &
pids[coordinator]=$!
disown
until status=$(cli/gradkv status --address "unix:$folder/socket" 2>/dev/null); do
  kill -0 "${pids[coordinator]}"
  sleep 0.05
done
flags+=(--coordinator "$(sed -n '1s/.* at //p' <<<"$status")")

start() { # HOST
  cli/gradkv launch --elastic --job digits --workers 2 "${flags[@]}" -- \
    examples/digits/elastic examples/digits/digits.txt </dev/null >"$folder/lines" 2>&1 &
  pids[$1]=$!
}

stop() { # HOST SIGNAL
  disown "${pids[$1]}"
  kill -s "$2" "${pids[$1]}"
}

echo "*** hosts A, B and C start, with two workers each"
for host in A B C; do start "$host"; done
while IFS= read -r line; do
  echo "${line#\[worker ?\] }"
  case $line in
    *"epoch  5/"*) echo "*** host A dies (SIGKILL)" && stop A KILL && unset 'pids[A]' ;;
    *"epoch 10/"*) echo "*** host D joins" && start D ;;
    *"epoch 15/"*) echo "*** host B is preempted (SIGTERM)" && stop B TERM ;;
  esac
done <"$folder/lines"
unset 'pids[B]'
for host in C D; do
  wait "${pids[$host]}"
  unset "pids[$host]"
done
