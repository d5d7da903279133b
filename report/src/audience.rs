//! Who reads the advice, and the phrases that differ between readers.
//!
//! A process has one reader, and advice is written at any time, as by a post-mortem. So the choice is the process's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    CommandLine,
    /// Someone at the prompt of MATLAB or Octave, who has the toolbox's functions and no options.
    Toolbox,
}

pub struct Phrases {
    pub turn_on_reuse: &'static str,
    pub turn_on_buffer_reuse: &'static str,
    pub add_line_numbers: &'static str,
    pub doctor: &'static str,
    pub cache_stats: &'static str,
    pub purge: &'static str,
    pub limit: &'static str,
    pub report: &'static str,
    /// Where to find the rows that the text of a report leaves out.
    pub whole_report: &'static str,
    pub whole_merge: &'static str,
}

const COMMAND_LINE: Phrases = Phrases {
    turn_on_reuse: "run with --reuse",
    turn_on_buffer_reuse: "run with --reuse=buffers",
    add_line_numbers: "compile it with -g",
    doctor: "`clmem doctor`",
    cache_stats: "`clmem cache stats`",
    purge: "a purge",
    limit: "--limit",
    report: "the report",
    whole_report: "the JSON report (--report)",
    whole_merge: "--json",
};

const TOOLBOX: Phrases = Phrases {
    turn_on_reuse: "use clmem.reuse(true)",
    turn_on_buffer_reuse: "use clmem.reuse(true, 'buffers')",
    add_line_numbers: "build it with clmem.compile, or with mex -g",
    doctor: "clmem.doctor",
    cache_stats: "clmem.doctor",
    purge: "clmem.purge",
    limit: "clmem.limit",
    report: "clmem.report",
    whole_report: "r = clmem.report",
    whole_merge: "r = clmem.workers",
};

static IS_TOOLBOX: AtomicBool = AtomicBool::new(false);

/// Whatever this process writes from now on is for `audience`.
pub fn write_for(audience: Audience) {
    IS_TOOLBOX.store(audience == Audience::Toolbox, Relaxed);
}

pub fn phrases() -> &'static Phrases {
    if IS_TOOLBOX.load(Relaxed) { &TOOLBOX } else { &COMMAND_LINE }
}
