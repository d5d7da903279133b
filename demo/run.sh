#!/usr/bin/env bash
# Calls a MEX file in a loop in Octave, under the layer. Exit frees all that it leaked, and clmem still tells of it.
# Then it calls the corrected file, and times the leaking one without and with reuse.
# Usage: run.sh FOLDER_OF_LIBCLMEM
set -euo pipefail
library=$1
demo=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# session NAME AFTERWARDS [COMPILER FLAGS]: builds the solver, calls it 9 times, and runs the code AFTERWARDS.
session() {
    mkoctfile --mex -Wall -Werror -g -o "$1" "${@:3}" "$demo/solver.cpp" -I"$demo/../ffi/include" \
        -lOpenCL -L"$library" -lclmem -Wl,-rpath,"$library"
    OPENCL_LAYERS=$library/libclmem.so octave-cli --norc --no-history --eval \
        "y = ones(1024, 1, 'single'); for call = 1:9, y = $1(y); end; $2" 2>&1
}

echo "== The solver, called 9 times in a session that then ends"
session solver ""
echo
echo "== The corrected solver, with clmem_report() from inside the MEX file, and then the end of its session"
session corrected "corrected();" -DONCE=static

# time_calls REUSE: prints the median time of a call after the first, and leaves the report in REUSE.json.
time_calls() {
    OPENCL_LAYERS=$library/libclmem.so CLMEM_QUIET=1 CLMEM_REUSE=$1 CLMEM_CACHE_DIR=$work/cache CLMEM_REPORT=$1.json \
        octave-cli --norc --no-history --eval "
            y = solver(ones(1024, 1, 'single'));
            for call = 1:20, tic; y = solver(y); seconds(call) = toc; end
            assert(abs(y - 0.9^21) < 1e-5);
            printf('%.9f', median(seconds));"
}

echo
echo "== The same leaking solver, unchanged, called 21 times"
without=$(time_calls off)
with=$(time_calls on)
octave-cli --norc --no-history --eval "
    contexts = @(file) max([jsondecode(fileread(file)).timeline.contexts]);
    printf('%-16s %14s %14s\n', '', 'without reuse', 'with reuse');
    printf('%-16s %11.3f ms %11.3f ms   %.0fx faster\n', 'time per call', 1e3 * $without, 1e3 * $with, $without / $with);
    printf('%-16s %14d %14d\n', 'contexts at once', contexts('off.json'), contexts('on.json'));"
