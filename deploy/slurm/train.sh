#!/usr/bin/env bash
# Runs a command as the workers of one fixed job, with a private daemon on each node:
#
#   WORKERS=4 sbatch --nodes=2 train.sh python train.py
#
# WORKERS is for each node; the default is one per GPU, or else 1. `gradkv` must be on PATH, and the
# current folder on a file system that the nodes share.
#
#SBATCH --job-name=gradkv
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
set -euo pipefail

(($# > 0)) || { echo "usage: sbatch [OPTION...] train.sh COMMAND..." >&2 && exit 2; }

# In a file that only this user can read: anyone on a node can see a command line.
token=$(mktemp "$PWD/.gradkv-token-XXXXXX")
trap 'rm -f "$token"' EXIT
head -c 24 /dev/urandom | base64 >"$token"

# Jobs that share this node need different ports, below those that the kernel hands out.
coordinator=$(uname -n):$((20000 + SLURM_JOB_ID % 10000))

# Not every version of srun inherits --cpus-per-task.
# shellcheck disable=SC2016 # Each node expands its own SLURM_NODEID.
srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  --kill-on-bad-exit \
  bash -c 'exec gradkv launch --host-rank "$SLURM_NODEID" "$@"' launch \
  --hosts "$SLURM_JOB_NUM_NODES" --workers "${WORKERS:-${SLURM_GPUS_ON_NODE:-1}}" \
  --coordinator "$coordinator" --token-file "$token" --job "slurm-$SLURM_JOB_ID" -- "$@"
