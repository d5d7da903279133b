//! Which calls allocate and free. A buffer is freed when the ledger says so, which can be at the release of
//! its last sub-buffer, so the tracer's figures add up to the report's.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use clmem_ledger::Kind;
use clmem_ledger::Ledger;
use opencl_sys::*;

use super::Name;
use super::arguments::Args;
use super::line::Line;
use super::locks::Locked;
use crate::dispatch::CallId;
use crate::hooks::{Call, pixel_bytes};

#[derive(Clone, Copy, Default)]
pub struct Image {
    pub pixel_bytes: usize,
    /// Width, height or layers, and depth or layers.
    pub extent: [usize; 3],
    /// Its second coordinate steps by the slice pitch.
    pub is_1d_array: bool,
    pub is_depth: bool,
}

impl Image {
    /// What a call that makes an image asks for; `None` for other calls.
    ///
    /// # Safety
    /// The arguments are as OpenCL requires.
    pub unsafe fn requested(args: Args) -> Option<Image> {
        // SAFETY: each is null, or points to its struct.
        let (format, description) = unsafe {
            (args.pointer::<cl_image_format>("format").as_ref()?, args.pointer::<cl_image_desc>("description").as_ref())
        };
        let extent = match description.map(|image| (image.image_type, image)) {
            None => [args.size("width"), args.size("height"), args.size("depth").max(1)],
            Some((CL_MEM_OBJECT_IMAGE2D, image)) => [image.image_width, image.image_height, 1],
            Some((CL_MEM_OBJECT_IMAGE3D, image)) => [image.image_width, image.image_height, image.image_depth],
            Some((CL_MEM_OBJECT_IMAGE1D_ARRAY, image)) => [image.image_width, image.image_array_size, 1],
            Some((CL_MEM_OBJECT_IMAGE2D_ARRAY, image)) => {
                [image.image_width, image.image_height, image.image_array_size]
            }
            Some((_, image)) => [image.image_width, 1, 1],
        };
        Some(Image {
            pixel_bytes: pixel_bytes(format) as usize,
            extent,
            is_1d_array: description.is_some_and(|image| image.image_type == CL_MEM_OBJECT_IMAGE1D_ARRAY),
            is_depth: format.image_channel_order == CL_DEPTH,
        })
    }

    pub fn bytes(&self, region: [usize; 3]) -> usize {
        region.iter().fold(self.pixel_bytes, |bytes, &side| bytes.saturating_mul(side))
    }
}

#[derive(Clone, Copy)]
pub struct Block {
    pub name: Name,
    pub handle: u64,
    pub bytes: u64,
    pub flags: u64,
    /// The buffer whose bytes this one views.
    pub parent: Option<Name>,
    pub image: Option<Image>,
}

/// One allocation or release, and the bytes that are live after it.
pub struct Change {
    pub block: Block,
    pub is_free: bool,
    pub live_bytes: u64,
}

#[derive(Default)]
struct Blocks {
    live: foldhash::HashMap<Name, Block>,
    /// SVM by its first address.
    shared: BTreeMap<usize, (Name, u64)>,
    live_bytes: u64,
}

#[derive(Default)]
pub struct Memory(Locked<Blocks>);

impl Memory {
    /// Notes the object that a call made, or brought back to life by retaining it.
    ///
    /// # Safety
    /// The call succeeded with these arguments, and `handle` is live.
    pub unsafe fn allocated(&self, call: &Call, args: Args, kind: Kind, handle: u64, changes: &mut Vec<Change>) {
        let Some(known) = call.ledger().lookup(kind, handle).filter(|known| known.alive) else { return };
        let mut block = Block {
            name: (known.kind, known.serial),
            handle,
            bytes: known.bytes,
            flags: args.number("flags"),
            parent: None,
            image: None,
        };
        if known.bytes == 0 && kind != Kind::Svm {
            // SAFETY: the caller's promise; a parent lives as long as its child.
            unsafe {
                let parent =
                    call.driver().number::<u64>(CallId::clGetMemObjectInfo, handle, CL_MEM_ASSOCIATED_MEMOBJECT);
                // Not every driver names an image's buffer.
                let described = args.pointer::<cl_image_desc>("description").as_ref().map(|image| image.buffer as u64);
                let parent = described.or(parent).unwrap_or(0);
                block.parent = call.ledger().lookup(kind, parent).map(|parent| (parent.kind, parent.serial));
                self.allocated(call, Args(&[]), kind, parent, changes);
            }
        }
        if known.kind == Kind::Image {
            // SAFETY: the caller's promise.
            let (image, driver) = unsafe { (Image::requested(args).unwrap_or_default(), call.driver()) };
            let pixel_bytes = driver.number::<u64>(CallId::clGetImageInfo, handle, CL_IMAGE_ELEMENT_SIZE);
            block.image =
                Some(Image { pixel_bytes: pixel_bytes.map_or(image.pixel_bytes, |bytes| bytes as usize), ..image });
        }
        self.0.with(|blocks| {
            if let Entry::Vacant(place) = blocks.live.entry(block.name) {
                place.insert(block);
                if kind == Kind::Svm {
                    blocks.shared.insert(handle as usize, (block.name, block.bytes));
                }
                blocks.live_bytes += block.bytes;
                changes.push(Change { block, is_free: false, live_bytes: blocks.live_bytes });
            }
        });
    }

    /// Notes what has died with the release of `name`.
    pub fn released(&self, call: &Call, name: Name, changes: &mut Vec<Change>) {
        self.0.with(|blocks| {
            let mut next = Some(name);
            while let Some(&block) = next.and_then(|name| blocks.live.get(&name)) {
                let now = call.ledger().lookup(block.name.0, block.handle);
                if now.is_some_and(|now| now.alive && (now.kind, now.serial) == block.name) {
                    break;
                }
                blocks.live.remove(&block.name);
                // Another thread may have been given the address already.
                if blocks.shared.get(&(block.handle as usize)).is_some_and(|shared| shared.0 == block.name) {
                    blocks.shared.remove(&(block.handle as usize));
                }
                blocks.live_bytes -= block.bytes;
                changes.push(Change { block, is_free: true, live_bytes: blocks.live_bytes });
                next = block.parent;
            }
        });
    }

    pub fn block(&self, ledger: &Ledger, handle: u64) -> Option<Block> {
        let known = ledger.lookup(Kind::Buffer, handle)?;
        self.0.with(|blocks| blocks.live.get(&(known.kind, known.serial)).copied())
    }

    /// The size of a fill colour: one float for a depth image, else four numbers.
    pub fn color_bytes(&self, call: &Call, image: u64) -> usize {
        let image = self.block(call.ledger(), image).and_then(|block| block.image);
        image.map_or(0, |image| if image.is_depth { 4 } else { 16 })
    }

    /// The SVM allocation that holds an address, and the offset in it.
    pub fn locate(&self, address: usize) -> Option<(Name, usize)> {
        self.0.with(|blocks| {
            let (&start, &(name, bytes)) = blocks.shared.range(..=address).next_back()?;
            (((address - start) as u64) < bytes).then_some((name, address - start))
        })
    }

    /// `"svm#1"`, `"svm#1+64"` or `"host"`.
    pub fn write_pointer<'l>(&self, line: &'l mut Line, address: usize) -> &'l mut Line {
        match self.locate(address) {
            None => line.word("host"),
            Some((name, 0)) => line.name(name),
            Some(((_, serial), offset)) => line.raw("\"svm#").number(serial).raw("+").number(offset).raw("\""),
        }
    }
}

/// Writes `allocated` or `freed`; no call does both.
pub fn write_changes(line: &mut Line, changes: &[Change]) {
    let Some(last) = changes.last() else { return };
    line.key(if last.is_free { "freed" } else { "allocated" }).raw("[");
    for Change { block, .. } in changes {
        line.item().raw("{").key("object").name(block.name).key("bytes").number(block.bytes);
        line.key("flags").number(block.flags);
        if let Some(parent) = block.parent {
            line.key("parent").name(parent);
        }
        if let Some(image) = block.image {
            line.key("extent").numbers(image.extent).key("pixel_bytes").number(image.pixel_bytes);
        }
        line.raw("}");
    }
    line.raw("]").key("live_bytes").number(last.live_bytes);
}
