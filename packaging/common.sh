# Sourced by the scripts of this folder. It goes to the top of the checkout, and reads the variables of docs/install.md.
set -euo pipefail
umask 022
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml | head -n1)
build=${BUILD:-target/release}

prefix=${PREFIX:-/usr/local}
# Neither sh nor make expands the tilde in PREFIX=~/.local.
prefix=${prefix/#\~\//${HOME:-}/}
[[ $prefix == /* ]] || fail "PREFIX has to be an absolute path, and $prefix is not."
prefix=${prefix%/}
root=${DESTDIR:-}$prefix

lib=${LIBDIR:-lib}
lib=${lib#"$prefix"/}
case $lib in
lib | lib64 | lib/x86_64-linux-gnu) ;;
*) fail "LIBDIR has to be lib, lib64 or lib/x86_64-linux-gnu, because the command looks for the library there." ;;
esac

refresh_linker_cache() {
    if [ -z "${DESTDIR:-}" ] && [ "$(id -u)" = 0 ] && [[ $prefix == /usr || $prefix == /usr/local ]]; then
        PATH=$PATH:/sbin ldconfig
    fi
}
