//! Writes one line of JSON. Keys are literals, so this is several times quicker than serde.

use std::io::Write;

use clmem_ledger::Kind;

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

    pub fn address(&mut self, address: u64) -> &mut Self {
        let _ = write!(self.0, "\"{address:#x}\"");
        self
    }

    /// An object's name, such as `"buffer#12"`.
    #[inline]
    pub fn name(&mut self, (kind, serial): (Kind, u64)) -> &mut Self {
        self.raw("\"").raw(kind.key()).raw("#").number(serial).raw("\"")
    }
}
