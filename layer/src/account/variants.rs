//! Notices programs that are the same but for a number in their source or their options.
//!
//! A program's *shape* is its text without the numbers. Each new program is compared with the first that had its shape.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Mutex;

use clmem_ledger::{Key, Kind, Variation};
use clmem_runtime::sync::lock_briefly;
use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use opencl_sys::CL_PROGRAM_SOURCE;

use crate::call::Call;
use crate::cl::{Program, Subject};

/// Past these, no further programs are compared or remembered.
const MOST_PROGRAMS: usize = 1 << 16;
const MOST_NUMBERS: usize = 1 << 20;
/// Programs in which more values than this have changed do different work.
const MOST_CHANGED_VALUES: usize = 2;
const LETTERS_SHOWN: usize = 50;

#[derive(Default)]
pub struct Variants(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    programs: HashSet<u64>,
    shapes: HashMap<u64, Shape>,
    numbers: usize,
}

struct Shape {
    /// The handle, the serial and the numbers of its first program.
    first: (u64, u64),
    numbers: Vec<Box<str>>,
    variation: Option<Variation>,
}

/// Where the numbers in a text are. As for C's preprocessor, a number goes on over letters, dots and exponents.
fn numbers_in(text: &[u8]) -> Vec<Range<usize>> {
    let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    let (mut numbers, mut at) = (Vec::new(), 0);
    while at < text.len() {
        let (start, is_number) = (at, text[at].is_ascii_digit());
        let is_exponent = |at: usize| b"+-".contains(&text[at]) && b"eEpP".contains(&text[at - 1]);
        let goes_on = |at: usize| is_word(text[at]) || is_number && (text[at] == b'.' || is_exponent(at));
        at += 1;
        while at < text.len() && is_word(text[start]) && goes_on(at) {
            at += 1;
        }
        if is_number {
            numbers.push(start - usize::from(start > 0 && text[start - 1] == b'-')..at);
        }
    }
    numbers
}

fn shape_of(site: u32, text: &[u8], numbers: &[Range<usize>]) -> u64 {
    let (mut hasher, mut start) = (FixedState::default().build_hasher(), 0);
    for number in numbers {
        text[start..number.start].hash(&mut hasher);
        start = number.end;
    }
    (site, &text[start..]).hash(&mut hasher);
    hasher.finish()
}

/// The first line of `text` is the options, so the others have their numbers in the source.
fn variation_at(text: &[u8], number: Range<usize>, first: &str) -> Variation {
    let is_break = |byte: &u8| *byte == b'\n';
    let before = text[..number.start].rsplit(is_break).next().unwrap_or_default();
    let after = text[number.end..].split(is_break).next().unwrap_or_default();
    let (before, after) =
        (&before[before.len().saturating_sub(LETTERS_SHOWN)..], &after[..after.len().min(LETTERS_SHOWN)]);
    Variation {
        line: text[..number.start].iter().filter(|byte| is_break(byte)).count() as u32,
        text: String::from_utf8_lossy(&[before, first.as_bytes(), after].concat()).trim().to_owned(),
        first: first.to_owned(),
        second: String::from_utf8_lossy(&text[number]).into_owned(),
    }
}

impl Seen {
    /// Where `text` differs from the first program of its shape, and that program, if it is a variant of it.
    fn compare(&mut self, site: u32, program: (u64, u64), text: &[u8]) -> Option<(Variation, (u64, u64))> {
        let places = numbers_in(text);
        let numbers: Vec<Box<str>> =
            places.iter().map(|it| String::from_utf8_lossy(&text[it.clone()]).into()).collect();
        let key = shape_of(site, text, &places);
        let Some(shape) = self.shapes.get_mut(&key) else {
            if self.numbers + numbers.len() <= MOST_NUMBERS {
                self.numbers += numbers.len();
                self.shapes.insert(key, Shape { first: program, numbers, variation: None });
            }
            return None;
        };
        let changes = || shape.numbers.iter().zip(&numbers).zip(&places).filter(|((old, new), _)| old != new);
        let ((first, _), place) = changes().next()?;
        if changes().map(|(values, _)| values).collect::<HashSet<_>>().len() > MOST_CHANGED_VALUES {
            return None;
        }
        Some((shape.variation.get_or_insert_with(|| variation_at(text, place.clone(), first)).clone(), shape.first))
    }
}

impl Variants {
    /// Call it after a build that has succeeded.
    pub fn note(&self, call: Call, program: Program, options: &str, site: u32, nanos: u64) {
        let held = |handle| call.ledger().lookup(Kind::Program, handle).filter(|known| known.alive);
        let Some(known) = held(program.key()).filter(|known| known.refs > 0) else { return };
        let identity = FixedState::default().hash_one((known.detail.source_hash(), options));
        if !lock_briefly(&self.0)
            .is_some_and(|mut seen| seen.programs.len() < MOST_PROGRAMS && seen.programs.insert(identity))
        {
            return;
        }
        let source = call.driver().text(Subject::Program(program), CL_PROGRAM_SOURCE).unwrap_or_default();
        if source.is_empty() {
            return;
        }
        let text = format!("{}\n{source}", options.replace('\n', " "));
        let variant = lock_briefly(&self.0)
            .and_then(|mut seen| seen.compare(site, (program.raw(), known.serial), text.as_bytes()));
        if let Some((variation, (first, serial))) = variant {
            call.ledger().add_variant(
                site,
                &variation,
                nanos,
                held(Key::opencl(first)).is_some_and(|first| first.serial == serial),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_told_from_names() {
        let text = "float4 x2 = -1.5e-3f + a[0x1F] * 7;";
        let numbers: Vec<_> = numbers_in(text.as_bytes()).into_iter().map(|place| &text[place]).collect();
        assert_eq!(numbers, ["-1.5e-3f", "0x1F", "7"]);
    }
}
