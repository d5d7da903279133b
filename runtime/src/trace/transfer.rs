//! How a trace shows a read, a write, a copy, a fill or a map: as two ends and a size.

use super::line::{Line, Name, Named};

/// Where the data of a transfer comes from, or goes to.
#[derive(Clone, Copy)]
pub enum Location {
    /// Memory that is no object of the ledger's.
    Elsewhere,
    /// The source of a fill.
    Pattern,
    /// Linear memory, and an offset in it.
    Bytes(Named, u64),
    /// An image, and an origin in it.
    Pixels(Named, [usize; 3]),
    /// An object, at a place that is not shown.
    Object(Named),
}

impl Location {
    /// `found` is the allocation that holds an address, and the offset in it.
    pub fn at(found: Option<(Name, u64)>) -> Location {
        found.map_or(Location::Elsewhere, |(name, offset)| Location::Bytes(Named::Object(name), offset))
    }
}

#[derive(Clone, Copy)]
pub struct TransferEnd {
    pub location: Location,
    pub is_on_host: bool,
}

#[derive(Clone, Copy)]
pub struct TransferRecord {
    /// `read`, `write`, `copy`, `fill`, `map` or `unmap`.
    pub op: &'static str,
    pub from: TransferEnd,
    pub to: TransferEnd,
    pub bytes: usize,
    /// False for a map or an unmap that the flags excuse from moving the contents.
    pub moves_data: bool,
}

impl TransferRecord {
    /// Whether the source and the destination are the host's memory. A pattern is where its destination is.
    pub fn sides(&self) -> [bool; 2] {
        let from = if matches!(self.from.location, Location::Pattern) { self.to } else { self.from };
        [from.is_on_host, self.to.is_on_host]
    }

    /// Writes one JSON object.
    pub fn write<'l>(&self, line: &'l mut Line) -> &'l mut Line {
        let direction = match self.sides() {
            _ if !self.moves_data => "none",
            [true, true] => "host-to-host",
            [true, false] => "host-to-device",
            [false, true] => "device-to-host",
            [false, false] => "device-to-device",
        };
        line.raw("{").key("op").word(self.op).key("direction").word(direction);
        for (end, [key, offset_key, origin_key]) in
            [(self.from, ["from", "from_offset", "from_origin"]), (self.to, ["to", "to_offset", "to_origin"])]
        {
            line.key(key);
            match end.location {
                Location::Elsewhere => line.word(if end.is_on_host { "host" } else { "device" }),
                Location::Pattern => line.word("pattern"),
                Location::Bytes(object, offset) => line.named(object).key(offset_key).number(offset),
                Location::Pixels(image, origin) => line.named(image).key(origin_key).numbers(origin),
                Location::Object(object) => line.named(object),
            };
        }
        line.key("bytes").number(self.bytes).raw("}")
    }
}
