#!/usr/bin/env bash
# Two daemons with four workers each. The paths are those in Bazel's runfiles.
exec cli/gradkv launch --hosts 2 --workers 4 --topology examples/topologies/four_gpus.txt -- \
  examples/digits/train examples/digits/digits.txt
