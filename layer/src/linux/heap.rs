//! Rust aborts the process when an allocation fails, and clmem is busiest just when the host's memory has run out.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::mm::{self, MapFlags, ProtFlags};

/// Address space only: its pages are not touched until `malloc` fails.
pub const RESERVE_BYTES: usize = 8 << 20;
const ONE_BLOCK: u64 = 1 << 32;

struct Reserve(UnsafeCell<[u8; RESERVE_BYTES]>);

// SAFETY: `TAKEN` gives each byte to one owner at a time.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve(UnsafeCell::new([0; RESERVE_BYTES]));
/// The number of live blocks in the high half, and the end of the last one in the low half.
static TAKEN: AtomicU64 = AtomicU64::new(0);

fn reserve() -> *mut u8 {
    RESERVE.0.get().cast()
}

#[inline]
fn offset_in_reserve(block: *mut u8) -> Option<usize> {
    Some(block.addr().wrapping_sub(reserve().addr())).filter(|&offset| offset < RESERVE_BYTES)
}

#[cold]
fn take(layout: Layout) -> *mut u8 {
    let mut start = 0;
    let taken = TAKEN.fetch_update(Ordering::AcqRel, Ordering::Acquire, |taken| {
        start = (reserve().addr() + taken as u32 as usize).next_multiple_of(layout.align()) - reserve().addr();
        let end = start.checked_add(layout.size()).filter(|&end| end <= RESERVE_BYTES)?;
        Some((taken / ONE_BLOCK + 1) * ONE_BLOCK + end as u64)
    });
    taken.map_or(null_mut(), |_| reserve().wrapping_add(start))
}

/// Room comes back when the last block is freed, or the only one.
#[cold]
fn give_back(start: usize, size: usize) {
    let _ = TAKEN.fetch_update(Ordering::AcqRel, Ordering::Acquire, |taken| match taken - ONE_BLOCK {
        rest if rest < ONE_BLOCK => Some(0),
        rest if rest as u32 as usize == start + size => Some(rest - size as u64),
        rest => Some(rest),
    });
}

/// The host's `malloc`, and a small reserve for when that fails.
pub struct Heap;

// SAFETY: a block is the system's or the reserve's, and its address says which.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { take(layout) } else { block }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise; a block from the reserve has the layout's size.
        unsafe {
            let mut block = System.alloc_zeroed(layout);
            if block.is_null() {
                block = take(layout);
                if !block.is_null() {
                    block.write_bytes(0, layout.size());
                }
            }
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match offset_in_reserve(block) {
            Some(start) => give_back(start, layout.size()),
            // SAFETY: the caller's promise.
            None => unsafe { System.dealloc(block, layout) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise. A failed realloc leaves the block as it was.
        unsafe {
            let mut moved =
                if offset_in_reserve(block).is_none() { System.realloc(block, layout, size) } else { null_mut() };
            if moved.is_null() {
                moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, layout.size().min(size));
                    self.dealloc(block, layout);
                }
            }
            moved
        }
    }
}

/// A table that lasts for good, and whose pages cost nothing until they are used. The heap would write to them all.
///
/// # Safety
/// Zeros are a valid `T`, whose alignment is at most a page's.
pub unsafe fn sparse_table<T>() -> &'static T {
    // SAFETY: a new mapping, which is zeroed and never unmapped; the rest is the caller's promise.
    unsafe {
        match mm::mmap_anonymous(null_mut(), size_of::<T>(), ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE) {
            Ok(start) => &*start.cast(),
            Err(_) => super::keep_for_good(Box::new_zeroed().assume_init()),
        }
    }
}

/// Whether the process could have this much more memory. Ask before work that the reserve cannot cover.
pub fn has_room_for(bytes: usize) -> bool {
    // SAFETY: a new mapping, which is never touched.
    unsafe {
        mm::mmap_anonymous(null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
            .and_then(|start| mm::munmap(start, bytes))
            .is_ok()
    }
}
