//! Writes one line of JSON. Keys are literals, so this is several times quicker than serde.

use std::io::Write;

use clmem_ledger::{Kind, Known};

/// An object's kind and serial. Unlike its handle, no other object ever has these.
pub type Name = (Kind, u64);

/// A handle as a trace shows it. It has no address if it can do without, so that two runs of a program read the same.
#[derive(Clone, Copy)]
pub enum Named {
    Object(Name),
    /// The ledger does not know this handle, which may be null.
    Unknown(u64),
}

impl Named {
    /// `known` is what the ledger knows of the handle.
    pub fn new(known: Option<Known>, handle: u64) -> Named {
        known.map_or(Named::Unknown(handle), |known| Named::Object((known.kind, known.serial)))
    }
}

#[derive(Clone, Default)]
pub struct Line(pub Vec<u8>);

impl Line {
    /// Starts a record that is not a call.
    pub fn record(kind: &str) -> Line {
        let mut line = Line(Vec::with_capacity(128));
        line.raw("{").key("type").word(kind);
        line
    }

    #[inline(always)]
    pub fn raw(&mut self, json: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(json.as_ref());
        self
    }

    /// Starts a member or an element, with a comma unless it is the first.
    #[inline(always)]
    pub fn item(&mut self) -> &mut Self {
        if matches!(self.0.last(), Some(b'{' | b'[')) { self } else { self.raw(",") }
    }

    #[inline(always)]
    pub fn key(&mut self, key: &str) -> &mut Self {
        self.item().raw("\"").raw(key).raw("\":")
    }

    /// A string that needs no escapes.
    #[inline(always)]
    pub fn word(&mut self, word: &str) -> &mut Self {
        self.raw("\"").raw(word).raw("\"")
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        let _ = serde_json::to_writer(&mut self.0, text);
        self
    }

    #[inline]
    pub fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    #[inline]
    pub fn list<I: IntoIterator>(
        &mut self,
        items: I,
        mut write: impl FnMut(&mut Line, I::Item) -> &mut Line,
    ) -> &mut Self {
        self.raw("[");
        for item in items {
            write(self.item(), item);
        }
        self.raw("]")
    }

    pub fn numbers(&mut self, numbers: impl IntoIterator<Item: itoa::Integer>) -> &mut Self {
        self.list(numbers, |line, number| line.number(number))
    }

    /// The shortest digits that read back as the same finite number.
    pub fn float(&mut self, number: impl serde::Serialize) -> &mut Self {
        let _ = serde_json::to_writer(&mut self.0, &number);
        self
    }

    /// Bytes in the order that they have in memory.
    pub fn hex<'a>(&mut self, bytes: impl IntoIterator<Item = &'a u8>) -> &mut Self {
        let digit = |half: u8| b"0123456789abcdef"[usize::from(half)];
        self.raw("\"").0.extend(bytes.into_iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
        self.raw("\"")
    }

    pub fn named(&mut self, handle: Named) -> &mut Self {
        match handle {
            Named::Object(name) => self.name(name),
            Named::Unknown(0) => self.raw("null"),
            Named::Unknown(address) => {
                let _ = write!(self.0, "\"{address:#x}\"");
                self
            }
        }
    }

    /// An address inside an allocation, such as `"svm#1"` or `"buffer#3+256"`.
    pub fn name_and_offset(&mut self, (kind, serial): Name, offset: u64) -> &mut Self {
        self.raw("\"").raw(kind.key()).raw("#").number(serial);
        if offset != 0 {
            self.raw("+").number(offset);
        }
        self.raw("\"")
    }

    /// An object's name, such as `"buffer#12"`.
    #[inline]
    pub fn name(&mut self, name: Name) -> &mut Self {
        self.name_and_offset(name, 0)
    }
}
