//! `clmem manual` and `clmem completions`. Both come from the command line's own definition.

use std::io;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::output::{CommandResult, print};

const CLOSING_SECTIONS: &str = include_str!("manual.roff");

#[derive(clap::Args)]
pub struct CompletionsOptions {
    /// The shell that will read it
    shell: Shell,
}

pub fn completions(mut command: Command, options: &CompletionsOptions) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut command, "clmem", &mut script);
    print(&String::from_utf8_lossy(&script))
}

/// One page for all subcommands, so that `man clmem` can be searched for any option.
pub fn page(command: Command) -> CommandResult {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let man = Man::new(command.clone());
    let mut page = rendered(|out| {
        man.render_title(out)?;
        man.render_name_section(out)?;
        man.render_synopsis_section(out)
    });
    page += ".SH COMMANDS\n";
    describe_subcommands(&command, &mut page);
    print(&(page + CLOSING_SECTIONS))
}

fn describe_subcommands(parent: &Command, page: &mut String) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let man = Man::new(command.clone());
        let name = command.get_bin_name().unwrap_or(command.get_name());
        let about = command.get_long_about().or(command.get_about()).unwrap_or_default().to_string();
        let usage = command.clone().render_usage().to_string();
        let mut opening = Roff::new();
        opening.control("SS", [name]).text([roman(about)]).control("PP", []).text([roman(usage)]);
        *page += &opening.to_roff();
        let options = rendered(|out| man.render_options_section(out));
        page.extend(options.split_inclusive('\n').filter(|line| !line.starts_with(".SH")));
        describe_subcommands(command, page);
    }
}

fn rendered(render: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> String {
    let mut roff = Vec::new();
    render(&mut roff).expect("writing to memory does not fail");
    String::from_utf8_lossy(&roff).into_owned()
}
