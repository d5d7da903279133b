//! Sites as a person reads them: the user's frames first, on one line.

use std::collections::{BTreeSet, HashMap};

use super::Frame;
use crate::live::Ledger;
use crate::symbols::{Symbols, is_runtime};
use crate::words::{file_name, printable};

const FRAMES_SHOWN: usize = 3;
const BINDING_PREFIXES: [&str; 8] =
    ["cl::", "boost::compute::", "std::", "__gnu_cxx::", "cl3::", "opencl3::", "ocl_core::", "core::"];
const BINDING_FILES: [&str; 4] = ["opencl.hpp", "cl2.hpp", "cl.hpp", "clmem_cl.h"];

#[derive(Clone, Debug, Default)]
pub struct ResolvedSite {
    pub call: String,
    pub summary: String,
    pub frames: Vec<Frame>,
}

/// Symbolised sites, by number.
pub struct Sites {
    resolved: HashMap<u32, ResolvedSite>,
    unknown: ResolvedSite,
}

impl Sites {
    pub fn resolve(ledger: &Ledger, symbols: &mut Symbols, ids: impl IntoIterator<Item = u32>) -> Sites {
        let ids: BTreeSet<u32> = ids.into_iter().collect();
        let (calls, stacks): (Vec<_>, Vec<_>) = ids.iter().map(|&id| ledger.site_stack(id)).unzip();
        let site = |(call, mut frames): (String, Vec<Frame>)| {
            frames.drain(..frames.iter().position(|frame| !is_binding(frame)).unwrap_or(0));
            ResolvedSite { call, summary: describe_stack(&frames), frames }
        };
        let resolved = ids.into_iter().zip(calls.into_iter().zip(symbols.resolve(ledger, &stacks)).map(site)).collect();
        Sites { resolved, unknown: ResolvedSite { summary: describe_stack(&[]), ..ResolvedSite::default() } }
    }

    pub fn get(&self, id: u32) -> &ResolvedSite {
        self.resolved.get(&id).unwrap_or(&self.unknown)
    }

    pub fn summary(&self, id: u32) -> &str {
        &self.get(id).summary
    }

    /// The name of the MEX file that the site was called from.
    pub fn mex_file(&self, id: u32) -> Option<String> {
        self.mex_path(id).map(|path| printable(file_name(path)))
    }

    pub fn mex_path(&self, id: u32) -> Option<&str> {
        self.get(id).frames.iter().find(|frame| is_mex(frame)).map(|frame| frame.module.as_str())
    }
}

fn is_binding(frame: &Frame) -> bool {
    BINDING_FILES.contains(&file_name(&frame.file))
        || file_name(&frame.module).starts_with("libOpenCL")
        || BINDING_PREFIXES.iter().any(|prefix| short_function(&frame.function).starts_with(prefix))
}

fn is_mex(frame: &Frame) -> bool {
    file_name(&frame.module).rsplit_once('.').is_some_and(|(_, ending)| ending.starts_with("mex") || ending == "oct")
}

/// `build_kernel (cache.hpp:88) <- mexFunction (odeint.cpp:41)`
pub fn describe_stack(frames: &[Frame]) -> String {
    // What lies beneath the user's entry point is the interpreter or the C runtime.
    let entry = frames.iter().position(|frame| matches!(frame.function.as_str(), "main" | "mexFunction"));
    let end = entry
        .map(|at| at + 1)
        .or_else(|| frames.iter().position(|frame| is_runtime(&frame.module)).filter(|&at| at > 0));
    let frames = &frames[..end.unwrap_or(frames.len())];
    let Some(first) = frames.first() else { return "an unknown site".to_owned() };

    let caller_of_library = frames.iter().position(|frame| frame.module != first.module);
    let mex_frame = frames.iter().position(is_mex);
    let telling = (1..frames.len()).filter(|&at| !frames[at].function.is_empty() && !is_binding(&frames[at]));
    let shown: BTreeSet<usize> =
        [0].into_iter().chain(telling.take(FRAMES_SHOWN - 1)).chain(caller_of_library).chain(mex_frame).collect();

    let mut line = String::new();
    let mut previous: Option<usize> = None;
    for at in shown {
        line += match previous {
            None => "",
            Some(previous) if previous + 1 == at => " <- ",
            Some(_) => " <- ... <- ",
        };
        let enters_module = previous.is_none_or(|previous| frames[previous].module != frames[at].module);
        line += &describe_frame(&frames[at], caller_of_library.is_some() && enters_module);
        previous = Some(at);
    }
    printable(&line)
}

fn describe_frame(frame: &Frame, with_module: bool) -> String {
    let (function, module) = (short_function(&frame.function), file_name(&frame.module));
    let place = format!("{}:{}", file_name(&frame.file), frame.line);
    match (function.is_empty(), frame.line, with_module) {
        (true, 0, _) => format!("{module}+{}", frame.offset),
        (true, ..) => format!("{place} ({module})"),
        (false, 0, _) => format!("{function} ({module}+{})", frame.offset),
        (false, _, true) => format!("{function} ({place} in {module})"),
        (false, _, false) => format!("{function} ({place})"),
    }
}

/// A demangled name without its return type, template arguments and parameters.
fn short_function(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let (path, operator) = match name.split_once("::operator") {
        Some((path, rest)) if !rest.starts_with(char::is_alphanumeric) => (path, "::operator"),
        _ => (name.as_str(), ""),
    };
    let mut depth = 0_usize;
    let mut short = String::new();
    for letter in path.chars() {
        match letter {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 => short.push(letter),
            _ => {}
        }
    }
    let short = short.replace(" const", "");
    format!("{}{operator}", short.split_whitespace().last().unwrap_or_default().trim_start_matches(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_templates_and_parameters() {
        for (long, short) in [
            ("main", "main"),
            ("void ns::run<std::vector<int> >(int, char const*) const", "ns::run"),
            ("(anonymous namespace)::Cache::get(int) [clone .cold]", "Cache::get"),
            ("Vec<float>::operator<<(int)", "Vec::operator"),
        ] {
            assert_eq!(short_function(long), short);
        }
    }
}
