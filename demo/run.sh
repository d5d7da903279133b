#!/usr/bin/env bash
# Calls a leaking MEX file in a loop in Octave, under the layer, and then its corrected twin.
# Usage: run.sh FOLDER_OF_LIBCLMEM
set -euo pipefail
library=$1
demo=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# loop NAME [COMPILER FLAGS]
loop() {
    mkoctfile --mex -Wall -Werror -g -o "$1" "${@:2}" "$demo/solver.cpp" -I"$demo/../ffi/include" \
        -lOpenCL -L"$library" -lclmem -Wl,-rpath,"$library"
    OPENCL_LAYERS=$library/libclmem.so CLMEM_QUIET=1 octave-cli --norc --no-history --eval \
        "y = ones(1024, 1, 'single'); for call = 1:9, y = $1(y); end; $1();"
}

echo "== The solver, called 9 times"
loop solver
echo
echo "== The corrected solver, called 9 times"
loop corrected -DCORRECTED
