#!/bin/sh
# Runs a manifest as a Slurm array, waits for it, and prints one report.
# Usage: slurm.sh MANIFEST SHARES [REPORT OPTION...], in a directory that the nodes share.
set -eu
export MANIFEST="$1" SHARES="$2"
shift 2

# A new directory, so that a share of an earlier run cannot stand in for a missing one.
directory=$(mktemp -d shares.XXXXXX)
# A share with a problem fails the array. The report says which problem.
sbatch --wait --array="1-$SHARES" --export=ALL --job-name=dispatcher \
    --output="$directory/%a.jsonl" --error="$directory/%a.err" >&2 <<'JOB' || true
#!/bin/sh
exec dispatcher batch "$MANIFEST" --shard "$SLURM_ARRAY_TASK_ID/$SHARES"
JOB
exec dispatcher report "$@" "$directory"/*.jsonl
