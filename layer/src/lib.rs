//! The hooks that feed the ledger, and the ways in which calls reach them.
//!
//! This crate is internal to clmem; its API may change in any release.

pub mod abi;
pub mod attach;
pub mod boundary;
mod calls;
pub mod dispatch;
mod driver;
mod driver_view;
pub mod environment;
mod hooks;
mod intercept;
pub mod linux;
pub mod managed;
mod post_mortems;
pub mod process;
pub mod reporting;
pub mod reuse;
pub mod routes;
pub mod scopes;
mod stack;
mod thread;
pub mod trace;
mod watching;
