//! libclmem.so.
