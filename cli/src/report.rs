//! `clmem report`

use std::path::PathBuf;

use clmem_ledger::report;

use crate::output::{self, Outcome};

#[derive(clap::Args)]
pub struct Options {
    /// A report written by --report
    file: PathBuf,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Outcome {
    let report = report::load(&options.file).map_err(|error| format!("{} {error}", options.file.display()))?;
    output::print(&if options.json { report.to_json() } else { report.to_text() })
}
