//! One Python frame: what identifies it, and its file, function and line.

use std::borrow::Cow;
use std::hash::Hasher;

use super::layout::{BYTES_CONTENTS, Layout, OBJECT_LENGTH, STRING_HASH, STRING_STATE};
use super::lines::{LineIndexes, LineTable};
use super::memory::{Fields, ReadMethod, letter};

/// A table of lines up to this long is read whole each time.
const SHORT_TABLE_BYTES: usize = 512;

/// What a string has in the place of its hash until that has been asked for.
const NO_HASH: usize = usize::MAX;

/// CPython's function that hashes a `bytes`.
pub(super) type HashBytes = unsafe extern "C" fn(object: usize) -> u64;

/// What keeps the cost of a frame from growing with the length of its code.
pub(super) struct LongTables {
    pub hash: HashBytes,
    pub indexes: LineIndexes,
}

/// A frame of the calling thread. It exists only during a walk, while its code object and that object's table of lines are alive.
pub struct PythonFrame<'w> {
    pub(super) layout: &'static Layout,
    pub(super) long_tables: &'w LongTables,
    /// How the names of the file and of the function are read.
    pub(super) names: ReadMethod,
    pub(super) code_address: usize,
    pub(super) code: Fields,
    /// The current instruction, in units of two bytes from the first.
    pub(super) instruction: usize,
}

impl PythonFrame<'_> {
    /// Adds what tells this frame from any at another line. That is much quicker than finding the line.
    ///
    /// The address of the code is not enough. A notebook frees a cell's code, and the next cell's is often put at the
    /// same address, as are its strings. So their hashes are used, unless reading those would take system calls.
    #[inline]
    pub fn identify(&self, hasher: &mut impl Hasher) {
        let fields = &self.layout.code;
        hasher.write_usize(self.instruction);
        hasher.write_i32(self.code.int(fields.first_line));
        hasher.write_u64(self.hash_of_line_table());
        match (self.names, fields.version) {
            (ReadMethod::Checked, Some(version)) => {
                hasher.write_i32(self.code.int(version));
                hasher.write_usize(self.code_address);
            }
            _ => {
                for at in [fields.file, fields.name] {
                    // SAFETY: as in `letters`.
                    match unsafe { self.names.word(self.code.word(at), STRING_HASH) } {
                        Some(NO_HASH) => _ = self.letters(at).inspect(|(letters, _)| hasher.write(letters)),
                        hash => hasher.write_usize(hash.unwrap_or(0)),
                    }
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
        let (bytes, first_line) = (self.line_table()?, self.code.int(self.layout.code.first_line));
        let table = LineTable { bytes: &bytes, is_3_10: self.layout.code.is_3_10 };
        match bytes.len() > SHORT_TABLE_BYTES {
            true => self.long_tables.indexes.line(table, self.hash_of_line_table(), first_line, self.instruction),
            false => table.line(first_line, self.instruction),
        }
    }

    /// A `bytes` keeps its hash once that has been asked for, and a new one at the same address starts without. So this
    /// always stands for the contents, which are read only once.
    #[inline]
    fn hash_of_line_table(&self) -> u64 {
        // SAFETY: the code keeps its table alive, and that is a `bytes`. The function needs no GIL: it cannot fail, calls
        // no Python code, and stores only the one word that any other thread would store there too. The one table that is
        // read-only, that of `_Py_InitCleanup`, has a hash of 0 from the start, so nothing is stored in it.
        unsafe { (self.long_tables.hash)(self.code.word(self.layout.code.line_table)) }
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
        letters.chunks(width).map(letter).collect()
    }
}
