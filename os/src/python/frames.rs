//! One Python frame: what identifies it, and its file, function and line.

use std::borrow::Cow;
use std::hash::Hasher;

use super::layout::{BYTES_CONTENTS, Layout, OBJECT_LENGTH, STRING_STATE};
use super::lines;
use super::memory::{ObjectHead, ReadMethod};

/// A frame of the calling thread. It exists only during a walk, while its code object and that object's table of lines are alive.
pub struct PythonFrame<'w> {
    pub(super) layout: &'static Layout,
    /// How the names of the file and of the function are read.
    pub(super) names: ReadMethod,
    pub(super) code_address: usize,
    pub(super) code: &'w ObjectHead,
    /// The current instruction, in units of two bytes from the first.
    pub(super) instruction: usize,
}

impl PythonFrame<'_> {
    /// Adds what tells this frame from any at another line. That is much quicker than finding the line.
    ///
    /// The address of the code is not enough. A notebook frees a cell's code, and the next cell's is often put at the
    /// same address, as are its strings. So the contents are hashed, unless that would take system calls.
    #[inline]
    pub fn identify(&self, hasher: &mut impl Hasher) {
        let fields = &self.layout.code;
        hasher.write_usize(self.instruction);
        hasher.write_i32(self.code.int(fields.first_line));
        self.line_table().inspect(|table| hasher.write(table));
        match (self.names, fields.version) {
            (ReadMethod::Checked, Some(version)) => {
                hasher.write_i32(self.code.int(version));
                hasher.write_usize(self.code_address);
            }
            _ => {
                for at in [fields.file, fields.name] {
                    self.letters(at).inspect(|(letters, _)| hasher.write(letters));
                }
            }
        }
    }

    pub fn file(&self) -> String {
        self.text(self.layout.code.file)
    }

    pub fn function(&self) -> String {
        self.text(self.layout.code.name)
    }

    /// `None` for an instruction that the compiler or the interpreter has added by itself.
    pub fn line(&self) -> Option<u32> {
        let find = if self.layout.code.is_3_10 { lines::in_3_10 } else { lines::since_3_11 };
        find(&self.line_table()?, self.code.int(self.layout.code.first_line), self.instruction)
    }

    #[inline]
    fn line_table(&self) -> Option<Cow<'_, [u8]>> {
        let table = self.code.word(self.layout.code.line_table);
        // SAFETY: the code keeps its table alive. That is a `bytes`, which never changes.
        unsafe {
            let length = ReadMethod::Direct.word(table, OBJECT_LENGTH)?;
            ReadMethod::Direct.contents(table + BYTES_CONTENTS, length)
        }
    }

    /// The letters of the string that a field of the code points to, and the bytes that each takes.
    #[inline(always)]
    fn letters(&self, field: usize) -> Option<(Cow<'_, [u8]>, usize)> {
        let string = self.code.word(field);
        // SAFETY: the code keeps its strings alive, or else the read is checked. Each starts with these fields.
        let (state, length) =
            unsafe { (self.names.word(string, STRING_STATE)?, self.names.word(string, OBJECT_LENGTH)?) };
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 0x20 != 0, state & 0x40 != 0);
        if !is_compact || !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let start = string + self.layout.string_contents[usize::from(!is_ascii)];
        // SAFETY: a compact string's letters follow its fields, and never change.
        Some((unsafe { self.names.contents(start, length.checked_mul(width)?) }?, width))
    }

    fn text(&self, field: usize) -> String {
        let Some((letters, width)) = self.letters(field) else { return "<unknown>".to_owned() };
        let code_point = |bytes: &[u8]| bytes.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte));
        let letter = |bytes| char::from_u32(code_point(bytes)).unwrap_or(char::REPLACEMENT_CHARACTER);
        letters.chunks(width).map(letter).collect()
    }
}
