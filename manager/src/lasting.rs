//! Memory that clmem never frees.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Only leak checkers read these.
#[repr(C)]
struct Link {
    block: *const (),
    earlier: AtomicPtr<Link>,
}

#[used]
static NEWEST: AtomicPtr<Link> = AtomicPtr::new(null_mut());

/// Use this in the place of `Box::leak`. It keeps the block reachable from a static, because LeakSanitizer fails the
/// host's run for any block that is not.
pub fn keep_for_good<T: ?Sized>(block: Box<T>) -> &'static T {
    let block: &T = Box::leak(block);
    let link: &Link =
        Box::leak(Box::new(Link { block: std::ptr::from_ref(block).cast(), earlier: AtomicPtr::default() }));
    link.earlier.store(NEWEST.swap(std::ptr::from_ref(link).cast_mut(), Relaxed), Relaxed);
    block
}
