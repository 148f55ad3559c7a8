#!/usr/bin/env bash
# Two daemons with four workers each. The paths are those in Bazel's runfiles.
echo "*** the daemons act out four GPUs on the CPU, so a warning about CUDA is expected"
exec cli/gradkv launch --hosts 2 --workers 4 --topology examples/topologies/four_gpus.txt -- \
  examples/digits/train examples/digits/digits.txt
