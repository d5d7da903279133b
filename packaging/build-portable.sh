#!/usr/bin/env bash
# Builds the command and the library against glibc 2.28, into target/portable/release.
#
# The system's compiler does the work, with conda-forge's sysroot. zig would link an unwinder of its own into the
# library, and a C++ exception from the host's callback has to pass through with the host's libgcc_s.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/target/glibc-2.28
sysroot=$tools/x86_64-conda-linux-gnu/sysroot

if [ ! -e "$sysroot/lib64/libc.so.6" ] || [ ! -e "$tools/lib/libgcc_s.so.1" ]; then
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "The portable build takes glibc 2.28 from conda-forge. Install micromamba or conda, and try again." >&2
        exit 1
    fi
    echo "Installing glibc 2.28 from conda-forge into $tools"
    "$conda" create --yes --quiet --prefix "$tools" --override-channels -c conda-forge sysroot_linux-64=2.28 libgcc
fi

# --sysroot alone leaves the system's own libraries first in gcc's search path.
mkdir -p "$tools/unwinder"
ln -sf ../lib/libgcc_s.so.1 "$tools/unwinder/libgcc_s.so"
cat >"$tools/cc" <<'END'
#!/bin/sh
tools=$(dirname "$0")
sysroot=$tools/x86_64-conda-linux-gnu/sysroot
exec gcc --sysroot="$sysroot" -B"$sysroot/usr/lib64" -L"$sysroot/usr/lib64" -L"$tools/unwinder" "$@"
END
chmod +x "$tools/cc"

# Panic messages would otherwise name the builder's home.
CC=$tools/cc CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=$tools/cc \
    CARGO_ENCODED_RUSTFLAGS="--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}/registry/src=crates" \
    "${CARGO:-cargo}" build --release --locked --target-dir target/portable

needed=$(packaging/newest-glibc.sh target/portable/release/{clmem,libclmem.so})
if ! printf '%s\n' "$needed" 2.28 | sort -C -V; then
    echo "The portable build needs glibc $needed, which is newer than 2.28." >&2
    exit 1
fi
