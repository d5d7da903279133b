//! Commands. Every form of read, write, copy, fill and map is a transfer between two places.

use clmem_runtime::trace::{Region, real_pitches};

use super::image::ImageShape;
use super::outcome::Outcome;
use super::types::*;

#[derive(Clone, Copy)]
pub enum Command {
    Launch(Kernel, Grid),
    NativeLaunch,
    Transfer(Transfer),
    /// The memory object, which is null for SVM, and the mapped address.
    Unmap(Mem, usize),
    Other,
}

/// The work-items of a launch, and of each of its work-groups. `local` is empty if the driver is to choose.
#[derive(Clone, Copy)]
pub struct Grid {
    pub global: List<usize>,
    pub local: List<usize>,
}

impl Grid {
    pub(super) const TASK: Grid = Grid { global: List::NULL, local: List::NULL };

    /// For a launch that gives the number of work-groups in the place of the number of work-items.
    pub(super) fn of_groups(local: List<usize>) -> Grid {
        Grid { global: List::NULL, local }
    }
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub action: Action,
    pub is_blocking: bool,
    pub from: Place,
    pub to: Place,
    pub extent: Extent,
}

#[derive(Clone, Copy)]
pub enum Action {
    Read,
    Write,
    Copy,
    Fill,
    /// The driver says in `pitches` how a mapped image is laid out.
    Map {
        flags: u64,
        pitches: Option<[Out<usize>; 2]>,
    },
}

/// Pitches are those of rows and of slices, and 0 stands for no gaps.
#[derive(Clone, Copy)]
pub enum Place {
    /// A buffer and an offset.
    Buffer(Mem, usize),
    /// A buffer, an origin and pitches.
    BufferRect(Mem, Triple, [usize; 2]),
    /// An image and an origin.
    Image(Mem, Triple),
    Memory(Address),
    MemoryRect(Address, Triple, [usize; 2]),
    MemoryPixels(Address, [usize; 2]),
    /// The source of a fill.
    Pattern,
    /// The memory that a map will return.
    Mapping,
}

#[derive(Clone, Copy)]
pub enum Extent {
    Bytes(usize),
    /// The bytes in a row, the rows and the slices.
    Rect(Triple),
    /// A region of this image.
    Pixels(Mem, Triple),
}

#[inline(always)]
fn transfer(action: Action, blocking: u32, from: Place, to: Place, extent: Extent) -> Command {
    Command::Transfer(Transfer { action, is_blocking: blocking != 0, from, to, extent })
}

#[inline(always)]
pub(super) fn read(blocking: u32, from: Place, to: Place, extent: Extent) -> Command {
    transfer(Action::Read, blocking, from, to, extent)
}

#[inline(always)]
pub(super) fn write(blocking: u32, from: Place, to: Place, extent: Extent) -> Command {
    transfer(Action::Write, blocking, from, to, extent)
}

#[inline(always)]
pub(super) fn copy(blocking: u32, from: Place, to: Place, extent: Extent) -> Command {
    transfer(Action::Copy, blocking, from, to, extent)
}

#[inline(always)]
pub(super) fn fill(to: Place, extent: Extent) -> Command {
    transfer(Action::Fill, 0, Place::Pattern, to, extent)
}

#[inline(always)]
pub(super) fn map(blocking: u32, flags: u64, from: Place, extent: Extent, pitches: Option<[Out<usize>; 2]>) -> Command {
    transfer(Action::Map { flags, pitches }, blocking, from, Place::Mapping, extent)
}

/// In these methods, `shape` is that of the image that `Extent::Pixels` names.
impl Transfer {
    /// The bytes in a row, the rows and the slices.
    fn sides(&self, shape: &ImageShape) -> [usize; 3] {
        match self.extent {
            Extent::Bytes(bytes) => [bytes, 1, 1],
            Extent::Rect(region) => region.or_zeros(),
            Extent::Pixels(_, region) => sides_of_pixels(shape, region.or_zeros()),
        }
    }

    pub fn bytes(&self, shape: &ImageShape) -> usize {
        self.sides(shape).into_iter().fold(1, usize::saturating_mul)
    }

    /// The offset in bytes of an origin in a rectangular transfer.
    pub fn offset(&self, origin: Triple, pitches: [usize; 2]) -> usize {
        let ([x, y, z], [row, slice]) = (origin.or_zeros(), real_pitches(self.sides(&ImageShape::default()), pitches));
        x.wrapping_add(y.wrapping_mul(row)).wrapping_add(z.wrapping_mul(slice))
    }

    /// The offset just past the last byte of a rectangular transfer.
    pub fn end(&self, origin: Triple, pitches: [usize; 2]) -> usize {
        region(self.offset(origin, pitches), self.sides(&ImageShape::default()), pitches).span().end
    }

    /// The bytes that the transfer touches at one of its two places, if the program gave that place as a pointer.
    pub fn region_at(&self, place: Place, shape: &ImageShape) -> Option<Region> {
        let (start, pitches) = match place {
            Place::Memory(start) => (start.get(), [0; 2]),
            Place::MemoryRect(start, origin, pitches) => {
                (start.get().wrapping_add(self.offset(origin, pitches)), pitches)
            }
            Place::MemoryPixels(start, pitches) => (start.get(), pitches),
            _ => return None,
        };
        Some(region(start, self.sides(shape), pitches))
    }

    /// The memory that a successful map has made available.
    pub fn mapped_region(&self, outcome: Outcome, shape: &ImageShape) -> Region {
        let pitches = match self.action {
            Action::Map { pitches: Some(pitches), .. } => pitches.map(|pitch| outcome.written(pitch).unwrap_or(0)),
            _ => [0; 2],
        };
        self.region_at(self.from, shape).unwrap_or_else(|| region(outcome.address(), self.sides(shape), pitches))
    }
}

pub(super) fn sides_of_pixels(shape: &ImageShape, [width, height, depth]: [usize; 3]) -> [usize; 3] {
    let width = width.saturating_mul(shape.pixel_bytes);
    if shape.is_1d_array { [width, 1, height] } else { [width, height, depth] }
}

pub(super) fn region(start: usize, sides: [usize; 3], pitches: [usize; 2]) -> Region {
    // SAFETY: this module's callers take the address from a program's arguments, or use only the region's span.
    unsafe { Region::of_command(start, sides, pitches) }
}
