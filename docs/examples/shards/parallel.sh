#!/bin/sh
# Runs a manifest in shares with GNU parallel, and prints one report.
# Usage: parallel.sh MANIFEST SHARES [REPORT OPTION...]
set -eu
manifest=$1 shares=$2
shift 2

seq "$shares" |
    parallel --keep-order --quote dispatcher batch "$manifest" --shard "{}/$shares" |
    dispatcher report "$@"
