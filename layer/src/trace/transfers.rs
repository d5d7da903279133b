//! How a trace shows a transfer: as two ends and a size.

use opencl_sys::{CL_MAP_WRITE, CL_MAP_WRITE_INVALIDATE_REGION};

use super::arguments::Names;
use crate::call::Call;
use crate::cl::{Action, Command, Extent, ImageShape, Mem, Outcome, Place, Region, Transfer};
use crate::json::Line;
use crate::objects::Name;
use crate::sync::Locked;

#[derive(Clone, Copy)]
enum End {
    Host,
    Pattern,
    /// A buffer, and an offset in bytes.
    Buffer(Mem, usize),
    Image(Mem, [usize; 3]),
    Svm(Name, usize),
}

/// A transfer, once it is known which of its pointers lead into SVM and how large its pixels are.
#[derive(Clone, Copy)]
pub struct Movement {
    /// `None` for an unmap.
    action: Option<&'static str>,
    from: End,
    to: End,
    bytes: usize,
    /// False for a map or an unmap that the flags excuse from moving the contents.
    moves_data: bool,
    /// The host's side, if there is one and it is known.
    pub host: Option<Region>,
}

fn shape_for(call: Call, transfer: &Transfer) -> ImageShape {
    let Extent::Pixels(image, _) = transfer.extent else { return ImageShape::default() };
    call.objects().memory.shape_of(call.ledger(), image).unwrap_or_default()
}

impl Movement {
    fn of(call: Call, transfer: &Transfer) -> Movement {
        let shape = shape_for(call, transfer);
        let end_at = |place| match place {
            Place::Buffer(buffer, offset) => End::Buffer(buffer, offset),
            Place::BufferRect(buffer, origin, pitches) => End::Buffer(buffer, transfer.offset(origin, pitches)),
            Place::Image(image, origin) => End::Image(image, origin.or_zeros()),
            Place::Pattern => End::Pattern,
            _ => {
                let svm =
                    transfer.region_at(place, &shape).and_then(|it| call.objects().memory.locate(it.span().start));
                svm.map_or(End::Host, |(name, offset)| End::Svm(name, offset))
            }
        };
        let (from, to) = (end_at(transfer.from), end_at(transfer.to));
        let host = match (from, to) {
            (End::Pattern, _) => None,
            (_, End::Host) => transfer.region_at(transfer.to, &shape),
            (End::Host, _) => transfer.region_at(transfer.from, &shape),
            _ => None,
        };
        let (action, moves_data) = match transfer.action {
            Action::Read => ("read", true),
            Action::Write => ("write", true),
            Action::Copy => ("copy", true),
            Action::Fill => ("fill", true),
            Action::Map { flags, .. } => ("map", flags & CL_MAP_WRITE_INVALIDATE_REGION == 0),
        };
        Movement { action: Some(action), from, to, bytes: transfer.bytes(&shape), moves_data, host }
    }

    pub fn is_to_host(&self) -> bool {
        matches!(self.to, End::Host)
    }

    pub fn is_unmap(&self) -> bool {
        self.action.is_none()
    }

    /// The bytes that a dump keeps.
    pub fn data(&self) -> Option<Region> {
        self.host.filter(|_| self.moves_data)
    }

    /// Writes `transfer`.
    pub fn write(&self, line: &mut Line, call: Call, names: &Names) {
        let direction = match (self.from, self.to) {
            _ if !self.moves_data => "none",
            (End::Host | End::Pattern, End::Host) => "host-to-host",
            (End::Host, _) => "host-to-device",
            (_, End::Host) => "device-to-host",
            _ => "device-to-device",
        };
        line.key("transfer").raw("{").key("op").word(self.action.unwrap_or("unmap")).key("direction").word(direction);
        for (end, [key, offset_key, origin_key]) in
            [(self.from, ["from", "from_offset", "from_origin"]), (self.to, ["to", "to_offset", "to_origin"])]
        {
            line.key(key);
            match end {
                End::Host => line.word("host"),
                End::Pattern => line.word("pattern"),
                End::Buffer(buffer, offset) => {
                    names.write_handle(line, call, buffer.any().pair()).key(offset_key).number(offset)
                }
                End::Image(image, origin) => {
                    names.write_handle(line, call, image.any().pair()).key(origin_key).numbers(origin)
                }
                End::Svm(name, offset) => line.name(name).key(offset_key).number(offset),
            };
        }
        line.key("bytes").number(self.bytes).raw("}");
    }
}

/// The open mappings of each object and address. Each is kept as the unmap that will end it.
#[derive(Default)]
pub struct Mappings(Locked<foldhash::HashMap<(Mem, usize), Vec<Movement>>>);

impl Mappings {
    /// What a command moves, if anything.
    pub fn movement_of(&self, call: Call, command: &Command) -> Option<Movement> {
        match *command {
            Command::Transfer(ref transfer) => Some(Movement::of(call, transfer)),
            Command::Unmap(object, address) => self.0.with(|open| open.get(&(object, address))?.last().copied()),
            _ => None,
        }
    }

    /// Opens or closes a mapping, after a command that has succeeded.
    pub fn update(&self, call: Call, command: &Command, movement: &mut Movement, outcome: Outcome) {
        match *command {
            Command::Unmap(object, address) => self.0.with(|open| {
                if open.get_mut(&(object, address)).is_some_and(|nested| nested.pop().is_some() && nested.is_empty()) {
                    open.remove(&(object, address));
                }
            }),
            Command::Transfer(ref transfer @ Transfer { action: Action::Map { flags, .. }, .. }) => {
                let host = transfer.mapped_region(outcome, &shape_for(call, transfer));
                movement.host = Some(host);
                let object =
                    if let End::Buffer(object, _) | End::Image(object, _) = movement.from { object } else { Mem::NULL };
                let moves_data = flags & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) != 0;
                let unmap = Movement { action: None, from: End::Host, to: movement.from, moves_data, ..*movement };
                self.0.with(|open| open.entry((object, host.span().start)).or_default().push(unmap));
            }
            _ => {}
        }
    }
}
