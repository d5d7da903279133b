//! Turns a program's OpenCL calls into changes of the ledger. Start reading at `pipeline.rs`.
//!
//! Each module in this map uses only those below it, and the four stages do not use each other.
//!
//! | module | purpose |
//! |---|---|
//! | `attach` | the ways in: entry points, the loader's chain of layers, interposition and the start of it all |
//! | `pipeline` | the order of the stages |
//! | `trace`, `check`, `account`, `reuse` | the stages, which are safe code |
//! | `environment`, `managed` | OpenCL as this process sees it, and the process's one manager |
//! | `loaders` | finding the OpenCL loader to which a call should go |
//! | `call`, `state`, `muted` | what a stage knows of a call, what all stages share, and whether a call is clmem's own |
//! | `objects` | what is known about programs, kernels and memory, beyond what the ledger counts |
//! | `cl` | OpenCL's calls, each declared once, with typed arguments and safe queries |
//!
//! This crate is internal to clmem; its API may change in any release.

#[forbid(unsafe_code)]
mod account;
pub mod attach;
mod call;
#[forbid(unsafe_code)]
mod check;
pub mod cl;
pub mod environment;
mod loaders;
pub mod managed;
mod muted;
mod objects;
#[forbid(unsafe_code)]
mod pipeline;
#[forbid(unsafe_code)]
mod reuse;
mod state;
#[forbid(unsafe_code)]
mod trace;
