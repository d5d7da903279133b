#!/usr/bin/env bash
# Prints the newest version of glibc that any of the given ELF files needs.
set -euo pipefail
readelf --version-info --wide "$@" | sed -n 's/.*Name: GLIBC_\([0-9.]*\) .*/\1/p' | sort -V | tail -n1
