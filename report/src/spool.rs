//! The lines of a trace that are not in its file yet, and the calls that have not returned.
//!
//! The spool lies in shared memory, so `clmem run` can finish the trace of a process that was killed at any
//! instruction: every change takes effect with the store of one word, and readers trust none.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{Ordering, compiler_fence};
use std::time::Duration;

use serde_json::{Value, json};

use crate::model::Ending;

/// The version of the format in docs/tracing.md.
pub const FORMAT: u64 = 1;
pub const SPOOL_BYTES: usize = SLOTS_AT + SLOTS * SLOT_BYTES;
/// The longest start of a line that `Spool::enter` takes.
pub const MAX_OPEN_LINE: usize = SLOT_BYTES - SLOT_TEXT;

const HEADER_START: &str = r#"{"type":"trace","ending":"#;
/// The ending is written over blanks, which a full disk still allows.
const ENDING_WIDTH: usize = 128;
const PIPE_TIMEOUT_MILLIS: usize = 10_000;

// These are the offsets of words in the spool. `WRITTEN` and `TOTAL` hold positions in the trace, and the buffer has
// the bytes between those two.
const STATE: usize = 0;
const WRITTEN: usize = 8;
const TOTAL: usize = 16;
const SLOTS_USED: usize = 24;
const UNSLOTTED: usize = 32;
const BUFFER_AT: usize = 64;
const SLOTS_AT: usize = 128 << 10;
const SLOTS: usize = 1024;
const SLOT_BYTES: usize = 16 << 10;
// These offsets are within a slot. A slot is open while it has a length, until the trace reaches `SLOT_DONE_AT`.
const SLOT_LENGTH: usize = 0;
const SLOT_START: usize = 8;
const SLOT_DONE_AT: usize = 16;
const SLOT_TEXT: usize = 24;

// These are the values of `STATE`. Change them whenever the layout changes.
const OPEN_FILE: u64 = u64::from_le_bytes(*b"spool\x01\0f");
const OPEN_STREAM: u64 = u64::from_le_bytes(*b"spool\x01\0s");

/// Stands for a call that has been entered.
#[derive(Clone, Copy, Debug)]
pub struct OpenCall(Option<usize>);

pub struct Spool<'m> {
    block: &'m mut [u8],
    free_slots: Vec<usize>,
}

impl<'m> Spool<'m> {
    /// Starts in zeroed memory of `SPOOL_BYTES`. `facts` is an object that goes into the first line.
    /// A stream is a pipe or a device, which cannot be rewritten.
    pub fn start(block: &'m mut [u8], is_stream: bool, facts: &Value) -> Spool<'m> {
        let mut spool = Spool { block, free_slots: Vec::new() };
        let facts = facts.to_string();
        let header = format!("{HEADER_START}{:ENDING_WIDTH$},\"format\":{FORMAT},{}\n", "null", &facts[1..]);
        spool.append(header.as_bytes(), None);
        spool.set(STATE, if is_stream { OPEN_STREAM } else { OPEN_FILE });
        spool
    }

    /// Another process's spool; `None` if its trace needs no finishing.
    pub fn adopt(block: &'m mut [u8]) -> Option<Spool<'m>> {
        let spool = Spool { block, free_slots: Vec::new() };
        if spool.block.len() == SPOOL_BYTES && spool.is_open() { Some(spool) } else { None }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.get(STATE), OPEN_FILE | OPEN_STREAM)
    }

    #[inline]
    fn get(&self, at: usize) -> u64 {
        u64::from_ne_bytes(self.block[at..at + 8].try_into().unwrap_or_default())
    }

    #[inline]
    fn set(&mut self, at: usize, word: u64) {
        compiler_fence(Ordering::SeqCst);
        self.block[at..at + 8].copy_from_slice(&word.to_ne_bytes());
        compiler_fence(Ordering::SeqCst);
    }

    #[inline]
    fn buffered(&self) -> usize {
        (self.get(TOTAL).saturating_sub(self.get(WRITTEN)) as usize).min(SLOTS_AT - BUFFER_AT)
    }

    /// Keeps the start of a call's line, of at most `MAX_OPEN_LINE` bytes, in case the call never returns.
    #[inline]
    pub fn enter(&mut self, line: &[u8], start: u64) -> OpenCall {
        let Some(at) = self.free_slots.pop().or_else(|| self.fresh_slot()) else {
            self.set(UNSLOTTED, self.get(UNSLOTTED) + 1);
            return OpenCall(None);
        };
        self.block[at + SLOT_TEXT..at + SLOT_BYTES][..line.len()].copy_from_slice(line);
        self.set(at + SLOT_START, start);
        self.set(at + SLOT_DONE_AT, u64::MAX);
        self.set(at + SLOT_LENGTH, line.len() as u64);
        OpenCall(Some(at))
    }

    fn fresh_slot(&mut self) -> Option<usize> {
        let used = self.get(SLOTS_USED) as usize;
        if used >= SLOTS {
            return None;
        }
        self.set(SLOTS_USED, used as u64 + 1);
        Some(SLOTS_AT + used * SLOT_BYTES)
    }

    /// Adds a whole line, which closes `slot`. False if there is no room: use `flush_with` then.
    #[inline]
    pub fn append(&mut self, line: &[u8], slot: Option<OpenCall>) -> bool {
        let at = BUFFER_AT + self.buffered();
        let Some(room) = self.block[..SLOTS_AT].get_mut(at..at + line.len()) else { return false };
        room.copy_from_slice(line);
        self.commit(TOTAL, self.get(TOTAL) + line.len() as u64, slot);
        true
    }

    #[inline]
    fn commit(&mut self, word: usize, end: u64, slot: Option<OpenCall>) {
        if let Some(OpenCall(Some(at))) = slot {
            self.set(at + SLOT_DONE_AT, end);
        }
        self.set(word, end);
        match slot {
            Some(OpenCall(Some(at))) => {
                self.set(at + SLOT_LENGTH, 0);
                self.free_slots.push(at);
            }
            Some(OpenCall(None)) => self.set(UNSLOTTED, self.get(UNSLOTTED) - 1),
            None => {}
        }
    }

    /// Writes out the buffer, and adds a line of any length. An error has already cut the trace.
    pub fn flush_with(&mut self, file: &File, line: &[u8], slot: Option<OpenCall>) -> io::Result<()> {
        let mut work = || {
            let total = self.get(WRITTEN) + self.buffered() as u64;
            self.write(file, &self.block[BUFFER_AT..][..self.buffered()])?;
            self.set(WRITTEN, total);
            self.set(TOTAL, total);
            if !self.append(line, slot) {
                self.write(file, line)?;
                self.commit(WRITTEN, total + line.len() as u64, slot);
                self.set(TOTAL, self.get(WRITTEN));
            }
            Ok(())
        };
        work().inspect_err(|error: &io::Error| self.cut(file, &error.to_string()))
    }

    fn write(&self, mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
        if self.get(STATE) == OPEN_FILE {
            return file.write_all_at(bytes, self.get(WRITTEN));
        }
        let mut waited = 0;
        while !bytes.is_empty() {
            match file.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => (bytes, waited) = (&bytes[count..], 0),
                Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    return Err(error);
                }
                Err(_) if waited == PIPE_TIMEOUT_MILLIS => return Err(io::Error::other("nobody reads the pipe")),
                Err(_) => {
                    waited += 1;
                    std::thread::sleep(Duration::from_millis(1));
                }
            }
        }
        Ok(())
    }

    /// Ends the trace early, after the last whole line in the file.
    pub fn cut(&mut self, file: &File, cause: &str) {
        let arrived = file.metadata().map_or(0, |file| file.len()).saturating_sub(self.get(WRITTEN)) as usize;
        let arrived = &self.block[BUFFER_AT..][..arrived.min(self.buffered())];
        let whole = arrived.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let cause: String =
            cause.chars().filter(|&letter| matches!(letter, ' ' | '#'..='[' | ']'..='~')).take(64).collect();
        self.seal(file, self.get(WRITTEN) + whole as u64, json!({"how": "cut", "cause": cause}));
    }

    /// Writes out everything, and last the calls that have not returned, in the order that they were entered.
    pub fn finish(&mut self, file: &File, ending: Ending) -> io::Result<()> {
        let reached = self.get(TOTAL).max(self.get(WRITTEN));
        let slots = (0..SLOTS.min(self.get(SLOTS_USED) as usize)).map(|slot| SLOTS_AT + slot * SLOT_BYTES);
        let mut open: Vec<_> =
            slots.filter(|at| self.get(at + SLOT_LENGTH) != 0 && self.get(at + SLOT_DONE_AT) > reached).collect();
        open.sort_by_key(|at| self.get(at + SLOT_START));
        let mut tail = match self.get(UNSLOTTED) {
            0 => Vec::new(),
            count => format!("{{\"type\":\"lost\",\"what\":\"unfinished calls\",\"count\":{count}}}\n").into_bytes(),
        };
        for at in open {
            tail.extend(&self.block[at + SLOT_TEXT..][..MAX_OPEN_LINE.min(self.get(at + SLOT_LENGTH) as usize)]);
            tail.extend(b",\"unfinished\":true}\n");
        }
        self.flush_with(file, &[], None)?;
        // This bypasses the buffer, so that if the process dies now, `clmem run` can simply do the same again.
        self.write(file, &tail).inspect_err(|error| self.cut(file, &error.to_string()))?;
        let ending = match ending {
            Ending::Signal(signal) => json!({"how": "signal", "signal": signal}),
            Ending::Exit(_) => json!({"how": "exit"}),
            _ => json!({"how": "gone"}),
        };
        self.seal(file, self.get(WRITTEN) + tail.len() as u64, ending);
        Ok(())
    }

    fn seal(&mut self, file: &File, length: u64, mut ending: Value) {
        if self.get(STATE) == OPEN_FILE && file.set_len(length).is_ok() && length != 0 {
            ending["bytes"] = length.into();
            let ending = format!("{:ENDING_WIDTH$}", ending.to_string());
            let _ = file.write_all_at(ending.as_bytes(), HEADER_START.len() as u64);
        }
        self.abandon();
    }

    /// Closes the spool, so that no process writes any more of the trace.
    pub fn abandon(&mut self) {
        self.set(STATE, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `clmem run` makes of the spool that `work` leaves behind.
    fn after_death(work: impl FnOnce(&mut Spool, &File)) -> Vec<Value> {
        let (mut block, file) = (vec![0; SPOOL_BYTES], tempfile::NamedTempFile::new().unwrap());
        work(&mut Spool::start(&mut block, false, &json!({"pid": 1})), file.as_file());
        Spool::adopt(&mut block).unwrap().finish(file.as_file(), Ending::Signal(9)).unwrap();
        assert!(Spool::adopt(&mut block).is_none());
        let text = std::fs::read_to_string(file.path()).unwrap();
        let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(lines[0]["ending"], json!({"how": "signal", "signal": 9, "bytes": text.len()}));
        lines[1..].to_vec()
    }

    #[test]
    fn a_call_appears_once_wherever_the_process_dies() {
        let line = b"{\"n\":1}\n";
        for has_committed in [false, true] {
            let lines = after_death(|spool, file| {
                let at = spool.enter(b"{\"n\":1", 0).0.unwrap();
                spool.set(at + SLOT_DONE_AT, spool.get(TOTAL) + line.len() as u64);
                assert!(!has_committed || spool.append(line, None));
                file.write_all_at(&[b'x'; 4096], 0).unwrap();
            });
            assert_eq!(lines, [if has_committed { json!({"n": 1}) } else { json!({"n": 1, "unfinished": true}) }]);
        }
    }

    #[test]
    fn long_lines_and_too_many_open_calls_leave_a_valid_trace() {
        let long = json!({"text": "x".repeat(SLOTS_AT)});
        let lines = after_death(|spool, file| {
            let slot = spool.enter(b"{\"n\":0", 0);
            spool.flush_with(file, format!("{long}\n").as_bytes(), Some(slot)).unwrap();
            for start in 0..SLOTS as u64 + 3 {
                spool.enter(format!("{{\"n\":{start}").as_bytes(), start);
            }
        });
        assert_eq!((&lines[0], &lines[1]["count"], lines.len()), (&long, &json!(3), SLOTS + 2));
        assert_eq!(lines[SLOTS + 1]["n"], SLOTS - 1);
    }
}
