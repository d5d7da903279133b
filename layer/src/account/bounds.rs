//! Finds out whether a failed transfer went past the end of its memory.

use clmem_ledger::{FailureCause, Key, Kind};
use opencl_sys::*;

use crate::call::Call;
use crate::cl::{Extent, ImageShape, Mem, Place, Subject, Transfer};

pub fn of_transfer(call: Call, transfer: &Transfer) -> Option<FailureCause> {
    let pixel_bytes = match transfer.extent {
        Extent::Pixels(image, _) => about_image(call, image, CL_IMAGE_ELEMENT_SIZE)?,
        _ => 0,
    };
    let shape = ImageShape { pixel_bytes, ..ImageShape::default() };
    [transfer.from, transfer.to].into_iter().find_map(|place| match (place, transfer.extent) {
        (Place::Buffer(buffer, offset), _) => of_buffer(call, buffer, offset.saturating_add(transfer.bytes(&shape))),
        (Place::BufferRect(buffer, origin, pitches), _) => of_buffer(call, buffer, transfer.end(origin, pitches)),
        (Place::Image(image, origin), Extent::Pixels(_, region)) => {
            of_image(call, image, origin.or_zeros(), region.or_zeros())
        }
        // Only an address at the start of an allocation is known to the ledger.
        (Place::Memory(address), Extent::Bytes(bytes)) => {
            let known =
                call.ledger().lookup(Kind::Svm, Key::opencl(address.get() as u64)).filter(|known| known.alive)?;
            let (end, size) = (bytes as u64, known.bytes);
            (end > size).then_some(FailureCause::PastTheEnd { kind: Kind::Svm, site: known.site, end, size })
        }
        _ => None,
    })
}

pub fn of_buffer(call: Call, buffer: Mem, end: usize) -> Option<FailureCause> {
    let known = call.ledger().lookup(Kind::Buffer, buffer.key()).filter(|it| it.refs > 0 && it.kind == Kind::Buffer)?;
    // The ledger has no size for a sub-buffer.
    let (end, size) = (end as u64, call.driver().number(Subject::Memory(buffer), CL_MEM_SIZE)?);
    (end > size).then_some(FailureCause::PastTheEnd { kind: Kind::Buffer, site: known.site, end, size })
}

fn about_image(call: Call, image: Mem, name: u32) -> Option<usize> {
    call.ledger().lookup(Kind::Buffer, image.key()).filter(|known| known.refs > 0 && known.kind == Kind::Image)?;
    call.driver().number(Subject::Image(image), name)
}

fn of_image(call: Call, image: Mem, origin: [usize; 3], region: [usize; 3]) -> Option<FailureCause> {
    let side = |name| about_image(call, image, name);
    let width = side(CL_IMAGE_WIDTH)?;
    let sides = match call.driver().number(Subject::Memory(image), CL_MEM_TYPE)? {
        CL_MEM_OBJECT_IMAGE2D => [width, side(CL_IMAGE_HEIGHT)?, 1],
        CL_MEM_OBJECT_IMAGE3D => [width, side(CL_IMAGE_HEIGHT)?, side(CL_IMAGE_DEPTH)?],
        CL_MEM_OBJECT_IMAGE1D_ARRAY => [width, side(CL_IMAGE_ARRAY_SIZE)?, 1],
        CL_MEM_OBJECT_IMAGE2D_ARRAY => [width, side(CL_IMAGE_HEIGHT)?, side(CL_IMAGE_ARRAY_SIZE)?],
        _ => [width, 1, 1],
    };
    let site = call.ledger().lookup(Kind::Buffer, image.key())?.site;
    (0..3).find_map(|at| {
        let (end, size) = (origin[at].saturating_add(region[at]) as u64, sides[at] as u64);
        (end > size).then_some(FailureCause::PastTheEdge { site, dimension: at as u32, end, size })
    })
}
