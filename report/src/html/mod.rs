//! The report as one web page, with no script and nothing to fetch. The command builds a merge's page from these parts.
//!
//! Names of functions, files and labels come from the user's program, and could contain markup. All such text must go
//! through `markup::escaped`.

pub mod chains;
mod flame;
mod markup;
mod report;
mod sections;
pub mod timeline;

pub use markup::{header, page, preformatted, section, table};
pub use report::of_report;
pub use sections::{caveat_lines, findings, flames, leaked_contexts, site_table};
