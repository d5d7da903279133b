#!/usr/bin/env bash
# Usage: deb.sh FOLDER. Makes the Debian package there, from the binaries in BUILD.
. "$(dirname "$0")/common.sh"
out=$1
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
chmod 755 "$stage"

DESTDIR=$stage PREFIX=/usr LIBDIR=lib/x86_64-linux-gnu packaging/install.sh >/dev/null
mv "$stage"/usr/share/zsh/{site-functions,vendor-completions}
gzip -9n "$stage/usr/share/man/man1/clmem.1"
packaging/licences.py notices "$stage/usr/share/doc/clmem"
{
    echo "clmem is under the MIT licence below or, at your option, /usr/share/common-licenses/Apache-2.0."
    printf 'THIRD-PARTY.txt has the notices of the code that is linked into it.\n\n'
    cat LICENSE-MIT
} >"$stage/usr/share/doc/clmem/copyright"
rm "$stage"/usr/share/doc/clmem/LICENSE-*

mapfile -t binaries < <(find "$stage" -type f \( -name clmem -path '*/bin/*' -o -name '*.so' -o -name '*.mex*' \))
mkdir "$stage/DEBIAN"
sed -e "s/@VERSION@/$version/" -e "s/@SIZE@/$(du -sk "$stage" | cut -f1)/" \
    -e "s/@GLIBC@/$(packaging/newest-glibc.sh "${binaries[@]}")/" packaging/debian/control.in >"$stage/DEBIAN/control"
install -m 755 packaging/debian/prerm "$stage/DEBIAN"
install -m 644 packaging/debian/triggers "$stage/DEBIAN"
(cd "$stage" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
dpkg-deb --root-owner-group -Zgzip --build "$stage" "$out/clmem_${version}_amd64.deb" >/dev/null
