//! Turns OpenCL's transfers, maps and unmaps into the records of a trace.

use clmem_ledger::Kind;
use clmem_runtime::sync::Locked;
use clmem_runtime::trace::{Location, Region, TransferEnd, TransferRecord};
use opencl_sys::{CL_MAP_WRITE, CL_MAP_WRITE_INVALIDATE_REGION};

use super::arguments::{locate, named};
use crate::call::Call;
use crate::cl::{Action, Command, Extent, ImageShape, Mem, Outcome, Place, Transfer};

const UNMAP: &str = "unmap";

/// A transfer, once it is known which of its pointers lead into SVM and how large its pixels are.
#[derive(Clone, Copy)]
pub struct Movement {
    pub record: TransferRecord,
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
        let in_buffer = |it: Mem, offset: usize| Location::Bytes(named(call, Kind::Buffer, it.raw()), offset as u64);
        let location_of = |place| match place {
            Place::Buffer(buffer, offset) => in_buffer(buffer, offset),
            Place::BufferRect(buffer, origin, pitches) => in_buffer(buffer, transfer.offset(origin, pitches)),
            Place::Image(image, origin) => Location::Pixels(named(call, Kind::Buffer, image.raw()), origin.or_zeros()),
            Place::Pattern => Location::Pattern,
            _ => Location::at(transfer.region_at(place, &shape).and_then(|it| locate(call, it.span().start))),
        };
        let [from, to] = [transfer.from, transfer.to]
            .map(location_of)
            .map(|location| TransferEnd { location, is_on_host: matches!(location, Location::Elsewhere) });
        let host = match from.location {
            Location::Pattern => None,
            _ if to.is_on_host => transfer.region_at(transfer.to, &shape),
            _ => transfer.region_at(transfer.from, &shape).filter(|_| from.is_on_host),
        };
        let (op, moves_data) = match transfer.action {
            Action::Read => ("read", true),
            Action::Write => ("write", true),
            Action::Copy => ("copy", true),
            Action::Fill => ("fill", true),
            Action::Map { flags, .. } => ("map", flags & CL_MAP_WRITE_INVALIDATE_REGION == 0),
        };
        Movement { record: TransferRecord { op, from, to, bytes: transfer.bytes(&shape), moves_data }, host }
    }

    pub fn is_to_host(&self) -> bool {
        self.record.to.is_on_host
    }

    pub fn is_unmap(&self) -> bool {
        self.record.op == UNMAP
    }

    /// The bytes that a dump keeps.
    pub fn data(&self) -> Option<Region> {
        self.host.filter(|_| self.record.moves_data)
    }
}

/// The open mappings of each object and address. Each is kept as the unmap that will end it.
#[derive(Default)]
pub struct OpenMappings(Locked<foldhash::HashMap<(Mem, usize), Vec<Movement>>>);

impl OpenMappings {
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
                let object = if let Place::Buffer(object, _) | Place::Image(object, _) = transfer.from {
                    object
                } else {
                    Mem::NULL
                };
                let moves_data = flags & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) != 0;
                let map = movement.record;
                let record = TransferRecord { op: UNMAP, from: map.to, to: map.from, moves_data, ..map };
                let unmap = Movement { record, ..*movement };
                self.0.with(|open| open.entry((object, host.span().start)).or_default().push(unmap));
            }
            _ => {}
        }
    }
}
