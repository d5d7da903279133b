//! What is particular to Linux: the constructor and destructor, `dlsym`, and text that belongs to a thread.

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicU32, Ordering};

use clmem_layer::{attach, linux};

#[global_allocator]
static HEAP: linux::Heap = linux::Heap;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = attach::on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = attach::on_exit;

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    std::arch::naked_asm!("jmp {hook}", hook = sym linux::dlsym_hook)
}

const NO_KEY: libc::pthread_key_t = libc::pthread_key_t::MAX;

/// One C string for each thread. Unlike a Rust thread-local, it can be used from exit handlers.
pub struct ThreadText(AtomicU32);

impl ThreadText {
    pub const fn new() -> ThreadText {
        ThreadText(AtomicU32::new(NO_KEY))
    }

    fn key(&self) -> Option<libc::pthread_key_t> {
        let mut key = self.0.load(Ordering::Acquire);
        // SAFETY: the values come from malloc. A key that lost the race has none yet.
        unsafe {
            if key == NO_KEY
                && libc::pthread_key_create(&raw mut key, Some(libc::free)) == 0
                && let Err(winner) = self.0.compare_exchange(NO_KEY, key, Ordering::AcqRel, Ordering::Acquire)
            {
                libc::pthread_key_delete(std::mem::replace(&mut key, winner));
            }
        }
        Some(key).filter(|&key| key != NO_KEY)
    }

    /// Never null.
    pub fn get(&self) -> *const c_char {
        // SAFETY: the key exists.
        let text = self.key().map(|key| unsafe { libc::pthread_getspecific(key) }).filter(|text| !text.is_null());
        text.map_or(c"".as_ptr(), |text| text.cast_const().cast())
    }

    /// Frees this thread's text, and returns the new one.
    pub fn replace(&self, text: &str) -> *const c_char {
        if let Some(key) = self.key() {
            // SAFETY: the key exists, strndup reads at most the length, and the old text was ours.
            unsafe {
                let old = libc::pthread_getspecific(key);
                libc::pthread_setspecific(key, libc::strndup(text.as_ptr().cast(), text.len()).cast());
                libc::free(old);
            }
        }
        self.get()
    }
}
