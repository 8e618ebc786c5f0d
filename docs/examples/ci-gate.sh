#!/bin/sh
# Fails the build unless every task in the manifest is healthy, and leaves a JUnit report.
exec dispatcher batch "${1:-gate.toml}" --read workspace --fail-fast --deadline 10m \
    --keep-logs --format table --output junit=gate.xml
