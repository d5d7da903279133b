//! The program's memory that a command reads or writes, which `--dump-data` copies.

use std::ops::Range;

use clmem_os::heap::is_mapped;

/// The pitches of rows and of slices, where 0 stands for no gaps.
pub fn real_pitches(sides: [usize; 3], [row, slice]: [usize; 2]) -> [usize; 2] {
    let row = if row == 0 { sides[0] } else { row };
    [row, if slice == 0 { row.wrapping_mul(sides[1]) } else { slice }]
}

/// A box of bytes in the program's memory that a command reads or writes.
///
/// Unlike the call's arguments, it can be kept: the program has to leave the memory in place until it has learnt that
/// the command is complete.
#[derive(Clone, Copy)]
pub struct Region {
    start: usize,
    sides: [usize; 3],
    pitches: [usize; 2],
}

impl Region {
    /// `sides` are the bytes of a row, the rows and the slices. A pitch of 0 means that there are no gaps.
    ///
    /// # Safety
    /// The program has given this memory to a command.
    pub unsafe fn of_command(start: usize, sides: [usize; 3], pitches: [usize; 2]) -> Region {
        Region { start, sides, pitches: real_pitches(sides, pitches) }
    }

    /// From its first byte to its last.
    pub fn span(&self) -> Range<usize> {
        let last = |axis: usize| self.sides[axis + 1].saturating_sub(1).saturating_mul(self.pitches[axis]);
        self.start..[last(0), last(1), self.sides[0]].into_iter().fold(self.start, usize::saturating_add)
    }

    /// Its rows, or `None` if the program has given the memory back to the system too early.
    pub fn rows(&self) -> Option<impl Iterator<Item = &[u8]> + Clone> {
        let Region { start, sides: [width, rows, slices], pitches: [row_pitch, slice_pitch] } = *self;
        let starts =
            (0..slices).flat_map(move |slice| (0..rows).map(move |row| start + slice * slice_pitch + row * row_pitch));
        let row = move |start: usize| match start {
            0 => &[][..],
            // SAFETY: the program gave this memory to a command, and every page of it has just been found to be mapped.
            _ => unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(start), width) },
        };
        is_mapped(self.span()).then(|| starts.map(row))
    }
}
