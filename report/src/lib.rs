//! Turns a ledger into a report, and shows, saves and loads reports.
//!
//! Each module in this map uses only those that come before it:
//!
//! | module | purpose |
//! |---|---|
//! | `sums`, `words`, `pattern`, `function_name` | small helpers for adding up, for English, and for matching and shortening names |
//! | `known` | the tables of APIs and of libraries |
//! | `audience` | the phrases of advice that differ between a command line and the toolbox |
//! | `explanation`, `mention`, `finding_kind` | what a finding says, in parts, where it names sites, and what kind it is |
//! | `script_holder` | what keeps a Python script's objects alive, in words |
//! | `model` | the report's data, which is also its JSON format |
//! | `settings`, `ranks` | the options, and the MPI rank, as the environment gives them |
//! | `symbols` | addresses to functions, files and lines |
//! | `sites` | a call stack to one line that names the user's code |
//! | `analysis` | facts that several findings share, such as what is growing |
//! | `findings` | the rule for each kind of finding, a file each |
//! | `counters`, `assemble` | a snapshot of the ledger to a `Report`. Start reading at `assemble`. |
//! | `post_mortem`, `census` | other answers from a snapshot: why memory ran out, and what a function leaks |
//! | `suppress`, `gates` | what to leave out of a report, and whether the report fails the run |
//! | `text`, `html` | a `Report` as a person reads it |
//! | `store`, `spool` | reports and traces on their way to and from files |
//! | `made_up` | ledgers for the unit tests |
//!
//! This crate is internal to clmem; its API may change in any release.
#![forbid(unsafe_code)]

mod analysis;
mod assemble;
pub mod audience;
mod bands;
pub mod breakdown;
mod census;
mod counters;
mod explanation;
mod finding_kind;
mod findings;
mod function_name;
mod gates;
pub mod html;
mod job;
pub mod known;
mod library_pools;
#[cfg(test)]
mod made_up;
mod mention;
mod model;
mod pattern;
mod post_mortem;
mod ranks;
mod script_holder;
pub mod scripts;
pub mod settings;
mod sites;
pub mod spool;
mod store;
pub mod sums;
mod suppress;
pub mod symbols;
pub mod text;
pub mod words;

pub use analysis::holders::HolderAtFailure;
pub use analysis::{POOLABLE_BYTES, read_symbols};
pub use assemble::{assemble, clean_summary, looks_clean};
pub use census::{Allowance, Census, Measurement, Watch, difference};
pub use explanation::Explanation;
pub use finding_kind::FindingKind;
pub use findings::{one_for_each_cause, what_piles_up};
pub use function_name::short_function;
pub use gates::GATE_STATUS;
pub use known::error_name;
pub use mention::Mention;
pub use model::*;
pub use post_mortem::{Failure, brief_post_mortem, post_mortem};
pub use ranks::this_process;
pub use script_holder::ScriptHolder;
pub use sites::Sites;
pub use store::{
    LoadError, MAX_REPORT_BYTES, Output, Renamed, StoredReport, deliver, load, load_any, parse, report_path, tagged,
};
pub use suppress::Suppressions;
