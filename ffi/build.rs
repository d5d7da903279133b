fn main() {
    for flag in [
        // No version in the name: the ABI never breaks, and OPENCL_LAYERS=libclmem.so finds a loaded copy.
        "-soname,libclmem.so",
        // Callbacks, thread keys and exit handlers point into the library, whoever closes it.
        "-z,nodelete",
        // The library's own references must not bind to a loader, or to a second copy.
        // Plain -Bsymbolic would also make RTLD_DEFAULT find them first, as if the library were preloaded.
        "-Bsymbolic-functions",
    ] {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{flag}");
    }
}
