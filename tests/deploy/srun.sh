#!/usr/bin/env bash
# Stands in for srun. The test reads its arguments, runs the tasks, and gives it the exit code.
printf '%s\0' "$@" >/shared/srun-arguments
echo "srun is waiting"
read -r code
exit "$code"
