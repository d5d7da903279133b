//! The model of clmem.
