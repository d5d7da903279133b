//! The memory that a call allocates or frees.
//!
//! The ledger decides that, and gives the totals. A buffer can be freed by the release of its last sub-buffer, so one
//! call can free several.

use clmem_ledger::Kind;
use opencl_sys::CL_IMAGE_ELEMENT_SIZE;

use crate::call::Call;
use crate::cl::{AnyHandle, ImageRequest, ImageShape, Operation, Outcome, Subject};
use crate::json::Line;
use crate::objects::{Block, Name};

/// The blocks that one call has allocated, or else those that it has freed.
#[derive(Default)]
pub struct Changes {
    pub blocks: Vec<Block>,
    pub are_freed: bool,
    /// The ledger's total after the call.
    pub live_bytes: u64,
}

/// The memory that a call is about to release, with its sizes. It has to be named before the driver frees the handles.
pub fn to_be_released(call: Call, operation: &Operation) -> Vec<(Name, u64)> {
    let name =
        |object: AnyHandle| call.ledger().lookup(object.kind, object.raw).map(|it| ((it.kind, it.serial), it.bytes));
    match operation {
        Operation::Release(object) if matches!(object.kind, Kind::Buffer | Kind::Svm) => Vec::from_iter(name(*object)),
        Operation::EnqueueFree { pointers, .. } => pointers.iter().filter_map(|pointer| name(pointer.any())).collect(),
        _ => Vec::new(),
    }
}

impl Changes {
    pub fn of(call: Call, operation: &Operation, outcome: Outcome, released: &[(Name, u64)]) -> Changes {
        let mut changes = Changes { are_freed: !released.is_empty(), ..Changes::default() };
        match (*operation, outcome.object()) {
            (Operation::Allocate(allocation), Some(made)) => changes.add(call, made, allocation.flags, None),
            (Operation::Create(_, _, flags) | Operation::CreateSubBuffer(_, flags, _), Some(made)) => {
                changes.add(call, made, flags, None)
            }
            (Operation::CreateImage(image), Some(made)) => changes.add(call, made, image.flags, Some(image)),
            // A retain can resurrect a buffer that the ledger had counted as freed.
            (Operation::Retain(object), _) if outcome.is_success() => changes.add(call, object, 0, None),
            _ => {}
        }
        for &(name, _) in released {
            let remove = |name| call.objects().memory.remove_if_dead(call.ledger(), name);
            changes.blocks.extend(std::iter::successors(remove(name), |block| remove(block.parent?)));
        }
        if !changes.blocks.is_empty() {
            changes.live_bytes = call.ledger().total_live_bytes();
        }
        changes
    }

    fn add(&mut self, call: Call, object: AnyHandle, flags: u64, request: Option<ImageRequest>) {
        if !matches!(object.kind, Kind::Buffer | Kind::Svm) {
            return;
        }
        let Some(known) = call.ledger().lookup(object.kind, object.raw).filter(|known| known.alive) else { return };
        let (name, memory) = ((known.kind, known.serial), object.typed());
        let mut block = Block { name, handle: object.raw, bytes: known.bytes, flags, parent: None, image: None };
        // Not every driver names an image's buffer, so the request is asked first.
        let parent_of = |view| request.and_then(|image| image.parent()).or_else(|| call.driver().parent_of(view));
        if let Some(parent) = memory.filter(|_| known.bytes == 0).and_then(parent_of) {
            block.parent = call.ledger().lookup(Kind::Buffer, parent.raw()).map(|parent| (parent.kind, parent.serial));
            self.add(call, parent.any(), 0, None);
        }
        if let Some(image) = memory.filter(|_| known.kind == Kind::Image) {
            let shape = request.map(|image| image.shape()).unwrap_or_default();
            let pixel_bytes = call.driver().number(Subject::Image(image), CL_IMAGE_ELEMENT_SIZE);
            block.image = Some(ImageShape { pixel_bytes: pixel_bytes.unwrap_or(shape.pixel_bytes), ..shape });
        }
        if call.objects().memory.add(block) {
            self.blocks.push(block);
        }
    }

    /// Each block, with the total just after it was allocated or freed.
    pub fn steps(&self) -> impl Iterator<Item = (&Block, u64)> {
        self.blocks.iter().enumerate().map(|(at, block)| {
            let later: u64 = self.blocks[at + 1..].iter().map(|block| block.bytes).sum();
            (block, if self.are_freed { self.live_bytes + later } else { self.live_bytes.saturating_sub(later) })
        })
    }

    /// Writes `allocated` or `freed`, and `live_bytes`.
    pub fn write(&self, line: &mut Line) {
        if self.blocks.is_empty() {
            return;
        }
        line.key(if self.are_freed { "freed" } else { "allocated" }).list(&self.blocks, |line, block| {
            line.raw("{")
                .key("object")
                .name(block.name)
                .key("bytes")
                .number(block.bytes)
                .key("flags")
                .number(block.flags);
            if let Some(parent) = block.parent {
                line.key("parent").name(parent);
            }
            if let Some(image) = block.image {
                line.key("extent").numbers(image.extent).key("pixel_bytes").number(image.pixel_bytes);
            }
            line.raw("}")
        });
        line.key("live_bytes").number(self.live_bytes);
    }
}
