#!/usr/bin/env bash
# A worker made of grpcurl. It pushes the float32 values in the file IN to a key, and writes the
# round's result, the sum over all workers, to OUT.
#
#   worker.sh IN OUT -plaintext                                   # by reflection
#   worker.sh IN OUT -plaintext -import-path DIR -proto gradkv.proto
#   worker.sh IN OUT -cacert ca.pem                               # with TLS
#
# It reads GRADKV_ADDRESS, GRADKV_TOKEN_FILE, GRADKV_JOB, RANK and WORLD_SIZE.
set -euo pipefail

(($# >= 2)) || { echo "usage: worker.sh IN OUT [GRPCURL_FLAG...]" >&2 && exit 2; }
input=$1 output=$2
size=$(wc -c <"$input")
part=$((1 << 20))

grpcurl=(grpcurl "${@:3}" -H 'gradkv-protocol: 1-1')
if [[ -n ${GRADKV_TOKEN_FILE:-} ]]; then
  # grpcurl takes it from the environment, which other users cannot read as they can a command line.
  TOKEN=$(LC_ALL=C sed 's/^\xef\xbb\xbf//; s/^\s*//; s/\s*$//; /^$/d' "$GRADKV_TOKEN_FILE")
  export TOKEN
  # shellcheck disable=SC2016
  grpcurl+=(-expand-headers -H 'authorization: Bearer ${TOKEN}')
fi

replies=$(mktemp)
trap 'rm -f "$replies"' EXIT

# Only the first part has the call. Each but the last has `more`.
send_tensor() { # ID CALL
  local offset=0 more=true
  local fields="$2, \"tensor\": {\"dtype\": \"DTYPE_FLOAT32\", \"shape\": [$((size / 4))]},"
  while $more; do
    ((offset + part < size)) || more=false
    printf '{"id": %d, %s "more": %s, "data": "' "$1" "$fields" "$more"
    dd if="$input" bs=$part skip=$((offset / part)) count=1 status=none | base64 -w0
    echo '"}'
    fields='' offset=$((offset + part))
  done
}

# grpcurl does not say that a stream has broken while it waits for input, hence the time limit.
await() { # ID
  local deadline=$((SECONDS + 70))
  until grep -q "^  \"id\": \"$1\"" "$replies"; do
    ((SECONDS < deadline)) || { echo "no reply to request $1" >&2 && exit 1; }
    sleep 0.05
  done
}

requests() {
  local job=${GRADKV_JOB:-default}
  job=${job//\\/\\\\} job=${job//\"/\\\"}
  printf '{"id": 1, "join": {"job": "%s", "rank": %d, "world_size": %d}}\n' \
    "$job" "${RANK:-0}" "${WORLD_SIZE:-1}"
  await 1
  send_tensor 2 '"init": {"key": "w"}'
  await 2
  send_tensor 3 '"push_pull": {"key": "w"}'
  echo '{"id": 4, "close": {}}' # It is answered last.
}

# A wrong address or token shows here.
"${grpcurl[@]}" "$GRADKV_ADDRESS" gradkv.v1.Store/Hello >/dev/null

status=0
requests | "${grpcurl[@]}" -d @ "$GRADKV_ADDRESS" gradkv.v1.Store/Session >"$replies" || status=$?

# A call that fails has `error` in its reply, and grpcurl still succeeds.
if grep -m1 -A3 '^  "error"' "$replies" >&2 || ((status != 0)); then exit 1; fi
sed -n '/^  "data"/p' "$replies" | cut -d'"' -f4 | base64 -d >"$output"
