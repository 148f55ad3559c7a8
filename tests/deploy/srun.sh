#!/usr/bin/env bash
# Stands in for srun: leaves its arguments for the test, which runs the tasks and gives the exit code.
printf '%s\0' "$@" >/shared/srun-arguments
echo "srun is waiting"
read -r code
exit "$code"
