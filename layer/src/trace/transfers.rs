//! Every form of read, write, copy, fill, map and unmap, as two ends and a size.

use clmem_ledger::Kind;
use opencl_sys::{CL_MAP_WRITE, CL_MAP_WRITE_INVALIDATE_REGION};

use super::arguments::Args;
use super::dump::Region;
use super::line::Line;
use super::locks::Locked;
use super::memory::Image;
use super::{Name, Tracer};
use crate::dispatch::CallId::*;
use crate::hooks::Call;

#[derive(Clone, Copy)]
enum End {
    Host,
    Pattern,
    /// A memory object, and an offset in bytes.
    Buffer(u64, usize),
    Image(u64, [usize; 3]),
    Svm(Name, usize),
}

#[derive(Clone, Copy)]
pub struct Transfer {
    operation: &'static str,
    from: End,
    to: End,
    bytes: usize,
    /// False for a map or an unmap that the flags excuse from moving the contents.
    moves_data: bool,
    /// The host's side, where there is exactly one and it is known.
    pub host: Option<Region>,
}

/// The open mappings of each object and address, each as the unmap that will end it.
#[derive(Default)]
pub struct Mappings(Locked<foldhash::HashMap<(u64, usize), Vec<Transfer>>>);

impl Transfer {
    pub fn is_to_host(&self) -> bool {
        matches!(self.to, End::Host)
    }

    pub fn is_unmap(&self) -> bool {
        self.operation == "unmap"
    }

    /// The bytes that a dump keeps.
    pub fn data(&self) -> Option<Region> {
        self.host.filter(|_| self.moves_data)
    }
}

/// The region's pitches, where 0 stands for no gaps.
fn pitches(region: [usize; 3], row: usize, slice: usize) -> [usize; 2] {
    let row = if row == 0 { region[0] } else { row };
    [row, if slice == 0 { row.wrapping_mul(region[1]) } else { slice }]
}

fn offset(origin: [usize; 3], [row, slice]: [usize; 2]) -> usize {
    origin[0].wrapping_add(origin[1].wrapping_mul(row)).wrapping_add(origin[2].wrapping_mul(slice))
}

/// Pixels of an image, as they lie in the host's memory.
pub fn pixels(image: &Image, start: usize, [width, height, depth]: [usize; 3], row: usize, slice: usize) -> Region {
    let width = width.wrapping_mul(image.pixel_bytes);
    let extent = if image.is_1d_array { [width, 1, height] } else { [width, height, depth] };
    Region { start, extent, pitches: pitches(extent, row, slice) }
}

fn mapping_key(args: Args) -> (u64, usize) {
    (args.number("memobj"), args.pointer::<u8>("mapped_ptr").addr() | args.pointer::<u8>("svm_ptr").addr())
}

impl Tracer {
    fn image(&self, call: &Call, handle: u64) -> Image {
        self.memory.block(call.ledger(), handle).and_then(|block| block.image).unwrap_or_default()
    }

    /// # Safety
    /// The arguments are as OpenCL requires.
    pub(super) unsafe fn transfer(&self, call: &Call, args: Args) -> Option<Transfer> {
        // SAFETY: the caller's promise.
        let triple = |name| unsafe { args.triple(name) };
        let address = |name| args.pointer::<u8>(name).addr();
        let pointed = |address| self.memory.locate(address).map_or(End::Host, |(name, offset)| End::Svm(name, offset));
        let buffer = |name, offset| End::Buffer(args.number(name), args.size(offset));
        let image = |name, origin| End::Image(args.number(name), triple(origin));
        let image_bytes = |name| self.image(call, args.number(name)).bytes(triple("region"));
        let rect =
            |origin, row, slice| offset(triple(origin), pitches(triple("region"), args.size(row), args.size(slice)));
        let size = args.size("size");
        let plain = |operation, from, to, bytes| Transfer { operation, from, to, bytes, moves_data: true, host: None };
        let exchange = |is_read, device, host: Region| {
            let other = pointed(host.start);
            let (operation, from, to) = if is_read { ("read", device, other) } else { ("write", other, device) };
            Transfer { host: matches!(other, End::Host).then_some(host), ..plain(operation, from, to, host.bytes()) }
        };
        let map = |device, bytes| Transfer {
            moves_data: args.number("map_flags") & CL_MAP_WRITE_INVALIDATE_REGION == 0,
            ..plain("map", device, End::Host, bytes)
        };
        Some(match call.id {
            clEnqueueReadBuffer | clEnqueueWriteBuffer => {
                exchange(call.id == clEnqueueReadBuffer, buffer("buffer", "offset"), Region::flat(address("ptr"), size))
            }
            clEnqueueReadBufferRect | clEnqueueWriteBufferRect => {
                let extent = triple("region");
                let pitches = pitches(extent, args.size("host_row_pitch"), args.size("host_slice_pitch"));
                let start = address("ptr").wrapping_add(offset(triple("host_origin"), pitches));
                let device =
                    End::Buffer(args.number("buffer"), rect("buffer_origin", "buffer_row_pitch", "buffer_slice_pitch"));
                exchange(call.id == clEnqueueReadBufferRect, device, Region { start, extent, pitches })
            }
            clEnqueueReadImage | clEnqueueWriteImage => {
                let shape = self.image(call, args.number("image"));
                let host =
                    pixels(&shape, address("ptr"), triple("region"), args.size("row_pitch"), args.size("slice_pitch"));
                exchange(call.id == clEnqueueReadImage, image("image", "origin"), host)
            }
            clEnqueueCopyBuffer => plain("copy", buffer("src", "src_offset"), buffer("dst", "dst_offset"), size),
            clEnqueueCopyBufferRect => {
                let from = End::Buffer(args.number("src"), rect("src_origin", "src_row_pitch", "src_slice_pitch"));
                let to = End::Buffer(args.number("dst"), rect("dst_origin", "dst_row_pitch", "dst_slice_pitch"));
                plain("copy", from, to, triple("region").into_iter().fold(1, usize::saturating_mul))
            }
            clEnqueueCopyImage => {
                plain("copy", image("src", "src_origin"), image("dst", "dst_origin"), image_bytes("src"))
            }
            clEnqueueCopyImageToBuffer => {
                plain("copy", image("src", "src_origin"), buffer("dst", "dst_offset"), image_bytes("src"))
            }
            clEnqueueCopyBufferToImage => {
                plain("copy", buffer("src", "src_offset"), image("dst", "dst_origin"), image_bytes("dst"))
            }
            clEnqueueSVMMemcpy | clEnqueueMemcpyINTEL => {
                let (from, to) = (pointed(address("src_ptr")), pointed(address("dst_ptr")));
                let host = match (from, to) {
                    (_, End::Host) => Some(address("dst_ptr")),
                    (End::Host, _) => Some(address("src_ptr")),
                    _ => None,
                };
                Transfer { host: host.map(|start| Region::flat(start, size)), ..plain("copy", from, to, size) }
            }
            clEnqueueFillBuffer => plain("fill", End::Pattern, buffer("buffer", "offset"), size),
            clEnqueueFillImage => plain("fill", End::Pattern, image("image", "origin"), image_bytes("image")),
            clEnqueueSVMMemFill | clEnqueueMemFillINTEL | clEnqueueMemsetINTEL => {
                plain("fill", End::Pattern, pointed(address("dst_ptr")), size)
            }
            clEnqueueMapBuffer => map(buffer("buffer", "offset"), size),
            clEnqueueMapImage => map(image("image", "origin"), image_bytes("image")),
            clEnqueueSVMMap => map(pointed(address("svm_ptr")), size),
            clEnqueueUnmapMemObject | clEnqueueSVMUnmap => {
                self.mappings.0.with(|open| open.get(&mapping_key(args))?.last().copied())?
            }
            _ => return None,
        })
    }

    /// Opens or closes a mapping. `result` is what the call returned.
    ///
    /// # Safety
    /// The call succeeded with these arguments.
    pub(super) unsafe fn transferred(&self, call: &Call, args: Args, transfer: &mut Transfer, result: usize) {
        if transfer.is_unmap() {
            let key = mapping_key(args);
            self.mappings.0.with(|open| {
                if open.get_mut(&key).is_some_and(|nested| nested.pop().is_some() && nested.is_empty()) {
                    open.remove(&key);
                }
            });
        } else if transfer.operation == "map" {
            let (object, host) = match transfer.from {
                // SAFETY: the driver has read the region and written the pitches.
                End::Image(image, _) => unsafe {
                    let pitch = |name| args.pointer::<usize>(name).as_ref().copied().unwrap_or(0);
                    let (row, slice) = (pitch("row_pitch_ret"), pitch("slice_pitch_ret"));
                    (image, pixels(&self.image(call, image), result, args.triple("region"), row, slice))
                },
                End::Buffer(buffer, _) => (buffer, Region::flat(result, transfer.bytes)),
                _ => (0, Region::flat(args.pointer::<u8>("svm_ptr").addr(), transfer.bytes)),
            };
            transfer.host = Some(host);
            let moves_data = args.number("map_flags") & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) != 0;
            let unmap = Transfer { operation: "unmap", from: End::Host, to: transfer.from, moves_data, ..*transfer };
            self.mappings.0.with(|open| open.entry((object, host.start)).or_default().push(unmap));
        }
    }

    pub(super) fn write_transfer(&self, line: &mut Line, call: &Call, transfer: &Transfer) {
        let direction = match (transfer.from, transfer.to) {
            _ if !transfer.moves_data => "none",
            (End::Host | End::Pattern, End::Host) => "host-to-host",
            (End::Host, _) => "host-to-device",
            (_, End::Host) => "device-to-host",
            _ => "device-to-device",
        };
        line.key("transfer").raw("{").key("op").word(transfer.operation).key("direction").word(direction);
        for (end, [key, offset_key, origin_key]) in
            [(transfer.from, ["from", "from_offset", "from_origin"]), (transfer.to, ["to", "to_offset", "to_origin"])]
        {
            line.key(key);
            if let End::Buffer(handle, _) | End::Image(handle, _) = end {
                self.write_handle(line, call, Kind::Buffer, handle);
            }
            match end {
                End::Host => line.word("host"),
                End::Pattern => line.word("pattern"),
                End::Buffer(_, offset) => line.key(offset_key).number(offset),
                End::Image(_, origin) => line.key(origin_key).numbers(origin),
                End::Svm(name, offset) => line.name(name).key(offset_key).number(offset),
            };
        }
        line.key("bytes").number(transfer.bytes).raw("}");
    }
}
